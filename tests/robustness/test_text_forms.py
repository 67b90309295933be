"""However an editor saved the text, the code is the same."""

import pytest

from gass.cubin.reader import read_cubin
from tools.mutate_inputs.trial import seeds, use

FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-8 mark": lambda text: text.encode("utf-8-sig"),
    "utf-16 little": lambda text: ("\ufeff" + text).replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16 big": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "tabs": lambda text: text.replace("  ", "\t").replace(", ", ",\t").encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "blank lines first": lambda text: ("\n\n" + text).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}
COMMENTS = {"ll": ";", "ptx": "//", "sass": "//", "mir": "//"}


@pytest.fixture
def built(tmp_path):
    folder = tmp_path / "meine Kerne für später"
    folder.mkdir()

    def build(kind, data):
        (path := folder / f"größe 1.{kind}").write_bytes(data)
        return use(path)

    return build


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", COMMENTS)
def test_forms(kind, form, built):
    plain = seeds(kind)[0]
    assert built(kind, FORMS[form](plain.decode())) == built(kind, plain)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("kind", COMMENTS)
def test_a_comment_may_be_in_any_encoding(kind, encoding, built):
    plain = seeds(kind)[0]
    comment = f"{COMMENTS[kind]} Größe … x²\n".encode(encoding)
    assert built(kind, comment + plain) == built(kind, plain)


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [("ll", "@control", '@"größe"'), ("mir", '"control"', '"größe"'), ("sass", "scale", '"größe"')],
)
def test_a_kernels_name_need_not_be_ascii(kind, old, new, built):
    plain = seeds(kind)[0]
    renamed = read_cubin(built(kind, plain.decode().replace(old, new).encode("utf-16")))
    (original,) = read_cubin(built(kind, plain)).kernels.values()
    assert renamed.kernels["größe"].code == original.code
