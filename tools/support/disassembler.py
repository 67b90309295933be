"""nvdisasm's reading of instruction words, many at a time, since it takes a second to start."""

import re
import subprocess
import tempfile

from tools.support.nvidia import tool

_LINE = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;")
_NOP = 0x000FC00000000000_0000000000007918


def disassemble(words, arch):
    """The text of each word, or None for an illegal one. Word i is at address 16 i."""
    words, illegal = list(words), set()
    while True:
        with tempfile.NamedTemporaryFile() as file:
            for index, word in enumerate(words):
                file.write((_NOP if index in illegal else word).to_bytes(16, "little"))
            file.flush()
            command = [tool("nvdisasm"), "-b", arch.replace("sm_", "SM"), file.name]
            done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode == 0:
            break
        # One illegal word empties the output, but the errors list every offender.
        named = {int(at, 16) // 16 for at in re.findall(r"at address (0x\w+)", done.stderr)}
        assert named - illegal, done.stderr
        illegal |= named
    texts = {int(at, 16) // 16: " ".join(text.split()) for at, text in _LINE.findall(done.stdout)}
    return [None if index in illegal else texts.get(index) for index in range(len(words))]
