from tools import pass_reference


def test_the_reference_is_current():
    assert pass_reference.PAGE.read_text() == pass_reference.page(), (
        "run `python -m tools.pass_reference`"
    )
