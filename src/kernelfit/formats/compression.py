"""The two codecs of fatbin entries: one raw LZ4 block, or one zstd frame."""

import mmap

from kernelfit.formats.view import View
from kernelfit.model.code import Compression
from kernelfit.model.errors import LimitError

MAX_IMAGE_BYTES = 512 << 20
# Real images unpack to at most about 200 times their size; a large zero-filled array can reach far more.
_FREE_BYTES, _MAX_RATIO = 64 << 20, 4096


def decompress(packed: View, codec: Compression, size: int, scratch: mmap.mmap | None = None) -> View:
    """Unpack to exactly `size` bytes, into `scratch` where that is large enough."""
    import cramjam

    if size > min(MAX_IMAGE_BYTES, max(_FREE_BYTES, packed.size * _MAX_RATIO)):
        raise LimitError(
            f"an image of {packed.size} bytes claims to unpack to {size}; the limit is "
            f"{MAX_IMAGE_BYTES >> 20} MiB, and {_MAX_RATIO} to 1 past {_FREE_BYTES >> 20} MiB",
            offset=packed.origin,
        )
    buffer = scratch if scratch is not None and len(scratch) >= size else bytearray(size)
    try:
        if codec is Compression.ZSTD:
            written = cramjam.zstd.decompress_into(packed.memory(), memoryview(buffer)[:size])
        else:
            written = cramjam.lz4.decompress_block_into(packed.memory(), memoryview(buffer)[:size], size)
    except (cramjam.DecompressionError, OSError) as error:
        raise packed.error(0, f"damaged {codec} data: {error}") from error
    if written != size:
        raise packed.error(0, f"damaged {codec} data: {written} bytes where the header says {size}")
    return View(buffer, 0, size, packed.origin)


def compress(data: bytes, codec: Compression) -> bytes:
    import cramjam

    if codec is Compression.ZSTD:
        return bytes(cramjam.zstd.compress(data, level=12))
    return bytes(cramjam.lz4.compress_block(data, mode="high_compression", compression=9, store_size=False))
