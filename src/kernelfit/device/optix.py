"""OptiX as the driver has it, through its table of functions. No SDK is needed."""

import ctypes
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p

from kernelfit.catalog import optix
from kernelfit.device.bindings import library

_TABLE_SIZE_MISMATCH = 7802
_CREATE_CONTEXT, _SET_CACHE, _CREATE_MODULE, _DESTROY_MODULE = 2, 6, 12, 15
# The SDKs in whose tables the functions have those places.
_USABLE = ((7, 4), (9, 0))
_ALL_MESSAGES = 4
_Callback = CFUNCTYPE(None, c_uint, c_char_p, c_char_p, c_void_p)


class _ContextOptions(ctypes.Structure):
    _fields_ = (("callback", _Callback), ("data", c_void_p), ("level", c_int), ("validation", c_int))


class _PipelineOptions(ctypes.Structure):
    _fields_ = (
        *(
            (name, c_int)
            for name in ("motion_blur", "graph_flags", "payloads", "attributes", "exception_flags")
        ),
        ("parameters", c_char_p),
        ("rest", c_int * 16),
    )


def _table(handle: ctypes.CDLL, abi: int) -> "ctypes.Array[c_void_p] | None":
    """The driver wants the table's exact size, which differs by ABI, so sizes are tried in turn."""
    for count in range(16, 128):
        table = (c_void_p * count)()
        code = handle.optixQueryFunctionTable(abi, 0, None, None, table, c_size_t(ctypes.sizeof(table)))
        if code != _TABLE_SIZE_MISMATCH:
            return None if code else table
    return None


def served() -> list[tuple[optix.Sdk, "ctypes.Array[c_void_p]"]]:
    handle = library("libnvoptix.so.1", "nvoptix.dll")
    tables = [(sdk, _table(handle, sdk.abi)) for sdk in optix.all_sdks()] if handle else []
    return [(sdk, table) for sdk, table in tables if table is not None]


class Optix:
    """Needs a current CUDA context."""

    def __init__(self, table: "ctypes.Array[c_void_p]") -> None:
        self._table = table
        self._context = c_void_p()
        self._messages: list[bytes] = []
        self._callback = _Callback(
            lambda level, tag, text, _: self._messages.append(b"[%d][%s]: %s" % (level, tag, text))
        )

    @classmethod
    def start(cls) -> "Optix | None":
        tables = [table for sdk, table in served() if _USABLE[0] <= sdk.version <= _USABLE[1]]
        if not tables:
            return None
        self = cls(tables[-1])
        options = _ContextOptions(self._callback, None, _ALL_MESSAGES, 0)
        if self._call(_CREATE_CONTEXT, None, byref(options), byref(self._context)):
            return None
        self._call(_SET_CACHE, self._context, None)
        return self

    def _call(self, index: int, *arguments: object) -> int:
        return int(CFUNCTYPE(c_int, *[c_void_p] * len(arguments))(self._table[index] or 0)(*arguments))

    def compile(self, program: bytes, parameters: str) -> tuple[int, str]:
        """`parameters` names the variable of the launch parameters, if it is known."""
        self._messages.clear()
        module, defaults = c_void_p(), ctypes.create_string_buffer(128)
        pipeline = _PipelineOptions(payloads=32, attributes=8, parameters=(parameters or "params").encode())
        code = self._call(
            _CREATE_MODULE,
            self._context,
            defaults,
            byref(pipeline),
            program,
            len(program),
            None,
            None,
            byref(module),
        )
        if not code:
            self._call(_DESTROY_MODULE, module)
        return code, b"\n".join(self._messages).decode(errors="replace")[:4096] if code else ""
