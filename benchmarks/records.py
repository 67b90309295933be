"""The benchmarks' findings: one JSON file for each part, rewritten after every case."""

import json
from pathlib import Path

from gass.storage import write_atomically

KEPT = Path(__file__).with_name("results")
VERSION = 1


class Record:
    def __init__(self, folder, part, **setting):
        self.path = Path(folder, f"{part}.json")
        self.setting, self.cases = {"version": VERSION, **setting}, {}

    def add(self, name, found):
        self.cases[name] = found
        rows = ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in self.cases.items())
        self.path.parent.mkdir(parents=True, exist_ok=True)
        text = f'{json.dumps(self.setting)[:-1]}, "cases": {{\n{rows}\n}}}}\n'
        write_atomically(self.path, text.encode())


def read(folder, part):
    path = Path(folder, f"{part}.json")
    if not path.exists():
        return None
    found = json.loads(path.read_text())
    if found["version"] != VERSION:
        raise ValueError(f"{path} has version {found['version']}, not {VERSION}")
    return found
