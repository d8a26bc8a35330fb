"""Settings that keep the engines on loopback, with telemetry off. Engines read them on import."""

import os

QUIET = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
VLLM = QUIET | {
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOOPBACK_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "MASKAHEAD_VLLM": "1",
}
VLLM_IN_PROCESS = VLLM | {"VLLM_TARGET_DEVICE": "cpu", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
RAY = QUIET | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
FRAMEWORKS = QUIET | {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}


def use(settings):
    os.environ.update(settings)
