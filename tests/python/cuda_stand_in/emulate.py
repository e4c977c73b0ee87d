"""Takes nvcc's place, and builds Kintune's CUDA source for the stand-in driver to run on the CPU.

A misaligned vector traps, as it would on a GPU. Any other job goes to the real nvcc.
"""

import re
import struct
import subprocess
import sys
from pathlib import Path

ASM = re.compile(r'\basm(?: volatile)?\(((?:\s*"[^"]*")+)(.*?)\);', re.DOTALL)
SHARED = re.compile(r"KT_LOCAL_ARRAY\((\w+), (\d+)\);")


def as_call(statement: re.Match[str]) -> str:
    """`asm("a.b %0, [%1];" : "=r"(x) : "l"(y));` becomes `a_b(&x, y);`, for ptx.hpp."""
    opcode, _, rest = "".join(re.findall(r'"([^"]*)"', statement[1])).rstrip(";").partition(" ")
    bound = re.findall(r'"([=+]?)\w"\(([^()]*)\)', statement[2])
    operands = [f"&{name}" if is_written else name for is_written, name in bound]
    filled = re.sub(r"\[?%(\d+)\]?", lambda number: operands[int(number[1])], rest)
    return f"{opcode.replace('.', '_')}({filled});"


arguments = sys.argv[1:]
if "-fatbin" not in arguments:
    sys.exit(subprocess.call(["nvcc", *arguments]))

output = Path(arguments[arguments.index("-o") + 1])
source = ASM.sub(as_call, Path(arguments[arguments.index("-include") + 1]).read_text())
source = SHARED.sub(r"static float4 \1[\2]; claim_shared(\1, sizeof \1);", source)
for bound, kernel in re.findall(r"KT_KERNEL\((\d+)\) (\w+)", source):
    source += f"EMULATE({kernel}, {bound})\n"
flags = ["-std=c++17", "-w", "-shared", "-fPIC", "-fno-gnu-unique", "-fno-strict-aliasing"]
flags += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", "-Wl,-Bsymbolic"]
language = Path(__file__).with_name("language.hpp")
command = ["g++", "-x", "c++", *flags, "-include", str(language), "-o", str(output), "-"]
subprocess.run(command, input=source, text=True, check=True)
library = output.read_bytes()
output.write_bytes(struct.pack("q", len(library)) + library)
