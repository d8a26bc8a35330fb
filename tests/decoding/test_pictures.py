"""Pictures, on small random-weight vision models, against transformers' own processor and decoding."""

import base64
import copy
import functools
import io
import json
import random
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import transformers
from PIL import Image

import maskahead as ma
from maskahead.decoding.models import vision
from maskahead.decoding.models.vision import Vision
from tests.decoding import tiny
from tests.integrations.test_cli import records, run

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{% for part in m.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}<|end|>{% endfor %}"
    "<|start|>assistant\n"
)
SHAPE = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 4}


@functools.cache
def parts_of(family):
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.chat_template, tokenizer.pad_token = None, "<|end|>"
    tokenizer.add_special_tokens({"extra_special_tokens": ["<image>", "<global-img>"]})
    eyes = {**SHAPE, "image_size": 16, "patch_size": 4, "initializer_range": 0.3}
    if family == "idefics3":
        images = transformers.Idefics3ImageProcessorPil(
            size={"longest_edge": 32}, max_image_size={"longest_edge": 16}
        )
        processor = transformers.Idefics3Processor(images, tokenizer, 4, TEMPLATE)
    else:
        images = transformers.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16)
        processor = transformers.LlavaProcessor(
            images, tokenizer, 4, "default", TEMPLATE, num_additional_image_tokens=1
        )
    config = transformers.AutoConfig.for_model(
        family,
        text_config=tiny.model(max_position_embeddings=512).config.to_dict(),
        vision_config=eyes,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tiny.STOP,
        **({"vision_feature_layer": -1} if family == "llava" else {}),
    )
    return transformers.AutoModelForImageTextToText.from_config(config).eval(), processor


@pytest.fixture
def llm():
    with ma.Generator(*parts_of("idefics3")) as llm:
        yield llm


def noise(seed, size=(24, 24)):
    return Image.frombytes("RGB", size, random.Random(seed).randbytes(3 * size[0] * size[1]))


def saved(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def chat(*parts):
    parts = [{"type": "text", "text": it} if isinstance(it, str) else it for it in parts]
    content = [it if isinstance(it, dict) else {"type": "image", "image": it} for it in parts]
    return [{"role": "user", "content": content}]


def stock(family, messages, max_tokens):
    model, processor = parts_of(family)
    inputs = processor.apply_chat_template(messages, tokenize=True, return_dict=True, return_tensors="pt")
    ids = model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False, eos_token_id=tiny.STOP)
    return ids[0, inputs["input_ids"].shape[1] :].tolist()


@pytest.mark.parametrize("family", vision.FAMILIES)
@pytest.mark.parametrize("options", [{}, {"max_step_tokens": 7, "draft": "lookup"}], ids=["plain", "chunked"])
def test_a_mixed_batch_gives_the_stock_tokens(family, options):
    chats = [chat(noise(seed), "What is it?") for seed in range(3)]
    chats += [chat("Is ", noise(0, (40, 9)), " like ", noise(1), "?"), chat("No picture."), chats[0]]
    with torch.inference_mode():
        expected = [stock(family, each, 8) for each in chats]
    assert len({tuple(tokens) for tokens in expected[:3]}) == 3
    with ma.Generator(*parts_of(family), **options) as llm:
        for _ in range(2):  # and again from the cache
            results = llm.generate(chats, max_tokens=8)
            assert [result.error or result.tokens for result in results] == expected


def test_only_the_same_pictures_share_pages(llm):
    def cached(*images, **options):
        (result,) = llm.generate([chat("A long opening. " * 3, *images, "Why?")], max_tokens=1, **options)
        return result.statistics.cached_tokens

    nearly = noise(0)
    nearly.putpixel((5, 5), (0, 0, 0))
    assert [cached(noise(0)), cached(nearly), cached(), cached(noise(0), cache_salt="tenant")] == [0, 0, 0, 0]
    assert [cached(noise(0), nearly), cached(nearly, noise(0))] == [0, 0]
    assert cached(noise(0)) > 50


def test_one_seed_gives_each_picture_its_own_luck(llm):
    def drawn(**options):
        prompts = [chat(noise(seed), "A digit?") for seed in range(12)]
        return [it.text for it in llm.generate(prompts, ma.regex("[0-9]"), temperature=20, seed=1, **options)]

    assert len(set(digits := drawn())) > 3
    assert drawn(cache_salt="tenant") == digits


def test_each_salt_has_a_picture_encoded_for_itself(llm):
    with mock.patch.object(Vision, "_encode", autospec=True, side_effect=Vision._encode) as encode:
        for salt in ("first", "second", "first"):
            llm.generate([chat(noise(77))], max_tokens=1, cache_salt=salt)
    assert encode.call_count == 2


def test_every_form_of_a_picture_is_the_same_picture(llm, tmp_path):
    (tmp_path / "a.png").write_bytes(data := saved(noise(0)))
    url = "data:image/png;base64," + base64.b64encode(data).decode()
    forms = [noise(0), ma.Picture(data), ma.Picture(tmp_path / "a.png"), Image.open(io.BytesIO(data))]
    forms += [{"type": "image_url", "image_url": {"url": url}}, {"type": "image", "url": url}]
    chats = [*(chat(form, "<image>") for form in forms), [{"role": "user", "content": [noise(0), "<image>"]}]]
    first, *rest = llm.generate(chats, max_tokens=6)
    assert first.error is None and rest == [first] * 6


def test_a_picture_is_read_as_a_viewer_shows_it():
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was turned
    turned = saved(noise(0, (8, 4)).transpose(Image.Transpose.ROTATE_90), exif=exif)
    assert ma.Picture(turned).image().tobytes() == noise(0, (8, 4)).tobytes()
    for image, colour in [
        (Image.new("RGBA", (2, 2), (0, 0, 0, 0)), (255, 255, 255)),
        (Image.new("I;16", (2, 2), 257 * 100), (100, 100, 100)),
        (Image.new("1", (2, 2), 1), (255, 255, 255)),
    ]:
        assert ma.Picture(saved(image)).image().getpixel((0, 0)) == colour


def test_a_bad_picture_fails_its_own_row(llm, tmp_path):
    noise(0).save(tmp_path / "secret.png")
    faults = {
        "No URL is fetched": {"type": "image_url", "image_url": {"url": "https://example.invalid/a.png"}},
        "no file that a message names": {"type": "image", "path": str(tmp_path / "secret.png")},
        "data: URL cannot be read": {"type": "image_url", "image_url": "data:image/png;base64,???"},
        "No such file": ma.Picture(tmp_path / "missing.png"),
        "none of the formats": ma.Picture(b"%PDF-1.7"),
        "cannot be read": ma.Picture(saved(noise(0))[:200]),
        "several pages": ma.Picture(saved(noise(0), "TIFF", save_all=True, append_images=[noise(1)])),
        "pixels": Image.new("1", (9000, 9000)),
    }
    *failed, good = llm.generate([*map(chat, faults.values()), chat(noise(0))], max_tokens=2)
    assert [
        cause for cause, result in zip(faults, failed, strict=True) if cause not in str(result.error)
    ] == []
    assert good.error is None
    assert "with its pictures" in str(llm.generate([chat(*[noise(0)] * 12)])[0].error)
    with pytest.raises(ValueError, match="no picture is fetched"):
        ma.Picture("https://example.invalid/a.png")


def test_a_text_model_refuses_a_picture():
    with ma.Generator(tiny.model(), tiny.tokenizer()) as llm:
        assert "only vision models" in str(llm.generate([chat(noise(0), "Why?")])[0].error)


def test_requests_that_fail_or_are_cancelled_make_room_for_others(monkeypatch):
    monkeypatch.setattr(vision, "_MAX_REQUESTS", 1)
    with ma.Generator(*parts_of("idefics3")) as llm:
        for future in [llm.submit(chat(noise(seed)), max_tokens=300) for seed in range(4)]:
            future.cancel()
        futures = [llm.submit(chat(it), max_tokens=2) for it in (ma.Picture(b""), noise(0), noise(1))]
        assert [future.result(60).error is None for future in futures] == [False, True, True]


@pytest.mark.filterwarnings("ignore::maskahead.GenerationWarning")
def test_labels_are_weighed_on_the_picture(llm):
    one, other, again = llm.classify([chat(noise(seed)) for seed in (0, 1, 0)], ["a", "b"])
    assert one.mass == pytest.approx(again.mass, rel=1e-3, abs=0)
    assert one.mass != pytest.approx(other.mass, rel=1e-2, abs=0)


def test_the_space_after_a_prompts_colon_is_allowed_and_is_no_part_of_the_answer():
    model, processor = copy.deepcopy(parts_of("idefics3"))
    template = TEMPLATE.replace("role }}\n", "role }}: ").removesuffix("<|start|>assistant\n")
    template += "{% if add_generation_prompt %}<|start|>assistant:{% endif %}"
    processor.tokenizer.chat_template = processor.chat_template = template
    with ma.Generator(model, processor) as llm:
        script, opening = tiny.Script(llm, {" yes": 0.9, "no": 0.1}), b"<|start|>assistant"
        script._vocabulary = SimpleNamespace(  # it expects a line break there
            decode=lambda tokens: llm.vocabulary.decode(tokens).replace(opening + b":", opening + b"\n")
        )
        assert llm.generate([chat(noise(0))], ma.regex("yes|no"))[0].value == "yes"
        assert llm.classify([chat(noise(0))], ["no", "yes"])[0].label == "yes"


def test_arguments_that_are_pictures(llm):
    @ma.structured(llm, ma.regex("[a-z]{6}"), describe=False, examples=[((noise(1), [], "x"), "abcdef")])
    def compare(scan, others, hint):
        """Is it like {others}?"""

    *_, asked = compare.messages(noise(0), [noise(1), noise(2)], "Look closely.")
    shown = [part.get("text") or part["image"].image().tobytes() for part in asked["content"]]
    pixels = [noise(seed).tobytes() for seed in range(3)]
    assert shown == [pixels[0], "Is it like ", *pixels[1:], "?\n\nhint: Look closely."]
    assert len(compare(noise(0), [noise(2)], "")) == 6
    with pytest.raises(TypeError, match="argument of its own"):
        compare({"front": noise(0)}, [], "")


def test_a_job_knows_its_pictures_by_their_contents(llm, tmp_path):
    @ma.structured(llm, ma.regex("[a-z]{6}"))
    def name(scan):
        """Name it."""

    def inputs():
        return [noise(0), ma.Picture(tmp_path / "b.png")]

    job = tmp_path / "job.jsonl"
    first, missing = name.batch(inputs(), output=job)
    assert "No such file" in str(missing)
    noise(1).save(tmp_path / "b.png")
    assert name.batch(inputs(), output=job) == [first, name(noise(1))]
    before = llm.statistics().requests
    assert name.batch(inputs(), output=job)[0] == first and llm.statistics().requests == before
    noise(2).save(tmp_path / "b.png")
    with pytest.raises(ValueError, match="another prompt"):
        name.batch(inputs(), output=job)


def test_the_command_line_shows_the_files_that_a_column_names(llm, tmp_path):
    for part in parts_of("idefics3"):
        part.save_pretrained(tmp_path / "model")
    noise(0).save(tmp_path / "a.png")
    rows = [{"scan": name, "kind": "shop"} for name in ("a.png", "https://example.invalid/a.png", "")]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    status, output = run(
        *("generate", "-m", tmp_path / "model", "-i", tmp_path / "rows.json", "--regex", "[a-z]{6}"),
        *("--template", "{scan}Which {kind}?", "--picture", "scan", "--no-describe"),
    )
    good, remote, empty = records(output)
    assert good["value"] == llm.generate([chat(noise(0), "Which shop?")], ma.regex("[a-z]{6}"))[0].value
    assert (status, "fetched" in remote["error"], "is empty" in empty["error"]) == (1, True, True)
