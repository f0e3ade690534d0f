"""The C that registers packed modules with the CUDA runtime, and the header that launches their kernels."""

import re
from collections.abc import Iterator, Sequence

from kernelfit.formats import fatbin, host
from kernelfit.formats.mangling import demangle
from kernelfit.rewrite.interface import Interface, Kernel, Parameter

_BANNER = "/* Written by kernelfit pack. */\n"
_OPEN, _CLOSE = '#ifdef __cplusplus\nextern "C" {\n#endif\n', "#ifdef __cplusplus\n}\n#endif\n"
_RUNTIME = """\
/* The calls that nvcc's own stubs make. They need no CUDA header. */
void **__cudaRegisterFatBinary(void *);
void __cudaRegisterFatBinaryEnd(void **);
void __cudaUnregisterFatBinary(void **);
void __cudaRegisterFunction(void **, const char *, char *, const char *, int, void *, void *, void *, void *, int *);
void __cudaRegisterVar(void **, char *, char *, const char *, int, size_t, int, int);

struct kernelfit_wrapper { int magic, version; const void *data, *unused; };
"""
_COMMON = """\
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef KERNELFIT_COMMON
#define KERNELFIT_COMMON
#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#else
typedef int cudaError_t;
typedef struct CUstream_st *cudaStream_t;
typedef struct dim3 { unsigned x, y, z; } dim3;
#ifdef __cplusplus
extern "C"
#endif
cudaError_t cudaLaunchKernel(const void *, dim3, dim3, void **, size_t, cudaStream_t);
#endif
#endif
"""


def _literal(text: str) -> str:
    return (
        '"'
        + "".join(
            chr(b) if chr(b).isascii() and (chr(b).isalnum() or b == 95) else f"\\{b:03o}"
            for b in text.encode()
        )
        + '"'
    )


def _comment(text: str) -> str:
    """With no slash, backslash or question mark, the text cannot end the comment."""
    return "/* " + re.sub(r"[^\w ,:<>()*&$.\[\]-]", " ", text[:400], flags=re.ASCII) + " */"


def _module(number: int, data: bytes, interface: Interface) -> Iterator[str]:
    words = [f"{word:#x}" for word in memoryview(data).cast("Q")]
    yield f'__attribute__((section("{host.FINISHED[0]}"), aligned(8)))'
    yield f"static const unsigned long long kernelfit_fatbin{number}[] = {{"
    yield from (",".join(words[at : at + 6]) + "," for at in range(0, len(words), 6))
    yield "};"
    yield f'__attribute__((section("{host.WRAPPERS[0]}"), aligned(8)))'
    yield (
        f"static struct kernelfit_wrapper kernelfit_wrapper{number} = {{{fatbin.WRAPPER_MAGIC:#x}, 1, "
        f"kernelfit_fatbin{number}, 0}};"
    )
    handle = f"kernelfit_handle{number}"
    yield f"static void **{handle};"
    yield f"static void kernelfit_unregister{number}(void) {{ __cudaUnregisterFatBinary({handle}); }}"
    yield f"__attribute__((constructor)) static void kernelfit_register{number}(void) {{"
    yield f"    {handle} = __cudaRegisterFatBinary(&kernelfit_wrapper{number});"
    for kernel in (kernel for kernel in interface.kernels if kernel.module == number):
        name = _literal(kernel.device_name)
        yield (
            f"    __cudaRegisterFunction({handle}, {kernel.symbol}, (char *){name}, {name}, -1, 0, 0, 0, 0, "
            "0);"
        )
    for variable in (variable for variable in interface.variables if variable.module == number):
        name, shape = _literal(variable.device_name), f"{variable.size}, {variable.constant:d}"
        yield f"    __cudaRegisterVar({handle}, {variable.symbol}, (char *){name}, {name}, 0, {shape}, 0);"
    yield f"    __cudaRegisterFatBinaryEnd({handle});"
    yield f"    atexit(kernelfit_unregister{number});"
    yield "}\n"


def source(fatbins: Sequence[bytes], interface: Interface) -> str:
    lines = [_BANNER + "#include <stdlib.h>\n", _OPEN, _RUNTIME]
    lines.append("/* The runtime knows kernels and variables by these addresses, and never reads them. */")
    lines += [f"char {kernel.symbol}[1];" for kernel in interface.kernels]
    lines += [f"char {variable.symbol}[{variable.size}];" for variable in interface.variables]
    lines += [line for number, data in enumerate(fatbins) for line in ("", *_module(number, data, interface))]
    return "\n".join([*lines, _CLOSE])


def _declared(parameter: Parameter) -> str:
    if parameter.type is None:
        return f"const void *{parameter.name} /* to {parameter.size} bytes */"
    return f"{parameter.type}{' ' * (parameter.type[-1] != '*')}{parameter.name}"


def _launcher(kernel: Kernel) -> Iterator[str]:
    head = [
        "dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream",
        *map(_declared, kernel.parameters),
    ]
    addresses = [f"(void *){'&' * bool(parameter.type)}{parameter.name}" for parameter in kernel.parameters]
    yield _comment(demangle(kernel.device_name))
    yield f"extern char {kernel.symbol}[1];"
    yield f"static inline cudaError_t {kernel.symbol}_launch(\n        " + ",\n        ".join(head) + ") {"
    yield f"    void *arguments[] = {{{', '.join(addresses) or '0'}}};"
    for parameter in (parameter for parameter in kernel.parameters if parameter.type):
        yield (
            f"    (void)sizeof(char[sizeof {parameter.name} == {parameter.size} ? 1 : -1]); "
            "/* The kernel's size. */"
        )
    yield (
        f"    return cudaLaunchKernel((const void *){kernel.symbol}, grid, block, arguments, shared_bytes, "
        "stream);"
    )
    yield "}\n"


def header(interface: Interface, name: str) -> str:
    guard = f"KERNELFIT_{name}_H"
    lines = [f"{_BANNER}#ifndef {guard}\n#define {guard}\n", _COMMON, _OPEN]
    for variable in interface.variables:
        space = "__constant__" if variable.constant else "__device__"
        lines.append(_comment(f"{space} {demangle(variable.device_name)}, for cudaMemcpyToSymbol"))
        lines.append(f"extern char {variable.symbol}[{variable.size}];\n")
    lines += [line for kernel in interface.kernels for line in _launcher(kernel)]
    return "\n".join([*lines, _CLOSE + "#endif\n"])
