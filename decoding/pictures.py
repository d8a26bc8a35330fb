"""Pictures in a prompt. None is ever fetched, and no text in a message is taken for the name of a file."""

from __future__ import annotations

import base64
import hashlib
import io
import os
import re
import sys
import threading
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 1 << 26
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")  # for some others, Pillow would run a program
_URL = re.compile(r"\s*[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_PART_TYPES = ("image", "image_url", "input_image")
_loading = threading.Lock()  # Pillow reads an opened file on first use, which two threads must not do at once


class Picture:
    """A file's path, a file's bytes, a `data:` URL or a Pillow image. A file is read when it is needed."""

    def __init__(self, source: str | os.PathLike[str] | bytes | Image) -> None:
        self._source: Path | bytes | Image
        if isinstance(source, str) and source[:5].lower() == "data:":
            self._source = _decoded(source)
        elif isinstance(source, str) and _URL.match(source):
            raise ValueError(
                "no picture is fetched from a URL: download it, and pass its bytes or a data: URL"
            )
        elif isinstance(source, str | os.PathLike):
            self._source = Path(source).absolute()
        elif isinstance(source, bytes) or _is_image(source):
            self._source = source
        else:
            raise TypeError(f"a picture is a path, bytes or a Pillow image, not a {type(source).__name__}")

    def __repr__(self) -> str:
        return f"Picture({str(self._source)!r})" if isinstance(self._source, Path) else "Picture(...)"

    @cached_property
    def digest(self) -> str:
        """Of its contents, by which a job knows it again."""
        source = self._source
        try:
            if isinstance(source, Path | bytes):
                return hashlib.blake2b(
                    source.read_bytes() if isinstance(source, Path) else source
                ).hexdigest()
            return digest_of_pixels(self.image())
        except (OSError, ValueError):  # its row has failed, and says why
            return "unreadable"

    def image(self) -> Image:
        """As a viewer shows it: upright, in RGB, and on white where it is transparent."""
        import PIL.Image

        source = self._source
        try:
            if not isinstance(source, Path | bytes):
                with _loading:
                    return _as_seen(source)
            with PIL.Image.open(
                io.BytesIO(source) if isinstance(source, bytes) else source, "r", _FORMATS
            ) as file:
                if file.format != "MPO" and getattr(
                    file, "is_animated", False
                ):  # MPO: a photo and its preview
                    raise ValueError("it has several pages or frames. Pass each as a picture of its own")
                return _as_seen(file)
        except PIL.UnidentifiedImageError:
            raise ValueError(
                f"{self!r} is in none of the formats {', '.join(_FORMATS)}: convert it"
            ) from None
        except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
            raise ValueError(
                f"{self!r} cannot be read: {getattr(error, 'strerror', None) or error}"
            ) from error


def as_picture(value: Any) -> Picture | None:
    return value if isinstance(value, Picture) else Picture(value) if _is_image(value) else None


def picture_part(part: Any, where: str) -> dict[str, Any] | None:
    """A content part of OpenAI's or of `transformers`, or a bare picture, in our form. None for any other."""
    if isinstance(part, Mapping) and part.get("type") in _PART_TYPES:
        given: Any = next((part[key] for key in ("image", "image_url", "url", "path") if key in part), None)
        given = given.get("url") if isinstance(given, Mapping) else given
        is_data = isinstance(given, str) and given[:5].lower() == "data:"
        if (part := Picture(given) if is_data else as_picture(given)) is None:
            raise ValueError(
                f"{where} must hold a Pillow image, a data: URL or ma.Picture(path_or_bytes). "
                "No URL is fetched, and no file that a message names is opened"
            )
    return None if (picture := as_picture(part)) is None else {"type": "image", "image": picture}


def has_pictures(content: Any) -> bool:
    return isinstance(content, list) and any(part["type"] == "image" for part in content)


def pictures_in(messages: Iterable[Mapping[str, Any]]) -> list[Picture]:
    contents = [message["content"] for message in messages if has_pictures(message["content"])]
    return [part["image"] for content in contents for part in content if part["type"] == "image"]


def content_of(pieces: Iterable[str | Picture]) -> str | list[dict[str, Any]]:
    """A message's content, which is plain text unless it has a picture."""
    parts: list[dict[str, Any]] = []
    for piece in pieces:
        if isinstance(piece, Picture):
            parts.append({"type": "image", "image": piece})
        elif parts and "text" in parts[-1]:
            parts[-1]["text"] += piece
        elif piece:
            parts.append({"type": "text", "text": piece})
    return parts if has_pictures(parts) else "".join(part["text"] for part in parts)


def digest_of_pixels(image: Image) -> str:
    return hashlib.blake2b(image.tobytes(), key=repr((image.mode, image.size)).encode()).hexdigest()


def _is_image(value: Any) -> bool:
    return "PIL.Image" in sys.modules and isinstance(value, getattr(sys.modules["PIL.Image"], "Image", ()))


def _decoded(url: str) -> bytes:
    head, _, data = url.partition(",")
    try:
        if not head.lower().endswith(";base64"):
            raise ValueError("it must begin like data:image/png;base64,")
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError as error:
        raise ValueError(f"a picture's data: URL cannot be read: {error}") from None


def _as_seen(image: Image) -> Image:
    import PIL.Image
    import PIL.ImageOps

    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise ValueError(
            f"it is {image.width:,} by {image.height:,}, and must have 1 to {MAX_PIXELS:,} pixels"
        )
    image = PIL.ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # converting would clip it to white
        image = image.convert("I").point(lambda level: level / 257).convert("L")
    elif image.mode in ("I", "F"):
        raise ValueError(
            f"its mode {image.mode!r} does not say which level is white. Convert it to 'L' or 'RGB'"
        )
    if image.has_transparency_data:
        image = PIL.Image.alpha_composite(PIL.Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
