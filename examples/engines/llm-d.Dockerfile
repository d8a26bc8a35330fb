# llm-d's vLLM image with maskahead switched on. This recipe has not been run. From the repository's root:
#   docker build -f examples/engines/llm-d.Dockerfile --build-arg BASE=<the image your pods run> -t <tag> .
ARG BASE

# The same image builds the wheel, so that it fits that Python. It needs a C++20 compiler and pip.
FROM ${BASE} AS build
COPY . /tmp/maskahead
RUN python3 -m pip wheel --no-deps --wheel-dir /tmp/wheel --config-settings build-dir=/tmp/build /tmp/maskahead

FROM ${BASE}
COPY --from=build /tmp/wheel /tmp/wheel
RUN python3 -m pip install --no-cache-dir /tmp/wheel/*.whl
ENV MASKAHEAD_VLLM=1
