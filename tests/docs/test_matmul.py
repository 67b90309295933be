"""The examples in docs/guide/matmul.md run, and print what the page shows."""

from click.testing import CliRunner

from gass.cli.main import main
from tests.support.markdown import assert_shows, code_blocks
from tests.support.tile_arrays import isolate

BLOCKS = code_blocks("guide/matmul.md")


def test_the_python_examples(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    exec("".join(text for language, text in BLOCKS if language == "python"), {})


def test_the_commands(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)
    lines = [line for language, text in BLOCKS if language == "sh" for line in text.splitlines()]
    results = [CliRunner().invoke(main, line.split()[1:]) for line in lines if line[:5] == "gass "]
    assert [result.exit_code for result in results] == [0] * len(results)
    assert_shows(next(text for language, text in BLOCKS if language == "text"), results[0].stdout)
