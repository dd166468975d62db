import html

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from covertrack.tracker.errors import InputError
from covertrack.tracker.mirror.address import ServerAddress
from covertrack.tracker.mirror.names import markdown_text, valid_key, valid_name, valid_value


@given(st.text("ab_[]()/. -%é"), st.text("ab_[]()/. -%é"))
@example("theta[0]", "theta(0)")
@example("theta[0]", valid_key("theta[0]"))
@example("x" * 300 + "a", "x" * 300 + "b")
def test_different_names_get_different_keys(first, second):
    assert (valid_key(first) == valid_key(second)) == (first == second)


@pytest.mark.parametrize("name", ["omega_m", "calibration/omega_m and w0", "Ω-1.5"])
def test_ordinary_names_are_kept(name):
    assert valid_key(name) == valid_name(name) == name


def test_a_description_holds_no_markup():
    text = r"<b>x</b> =1+1 a_b% *c* $\Omega$ ![d](e.png) `f` # |g| &amp;"
    assert html.unescape(markdown_text(text)) == text
    assert not set("<>*_$\\![]()`|") & set(markdown_text(text))


def test_long_values_show_that_they_were_cut_and_still_differ():
    first, second = valid_value("x" * 9000 + "a"), valid_value("x" * 9000 + "b")
    assert first != second
    assert "..." in first


@pytest.mark.parametrize(("written", "meant"), [("s3cret", "s3cret"), ("a/b#c@d", "a/b#c@d"), ("a%40b", "a@b")])
def test_the_password_is_kept_out_of_the_address(written, meant):
    address = ServerAddress.parse(f"https://ada:{written}@mlflow.example.org/team/")
    assert address.url == "https://mlflow.example.org/team"
    assert address.login["MLFLOW_TRACKING_PASSWORD"] == meant
    assert meant not in repr(address)


@pytest.mark.parametrize("address", ["postgresql://ada:s3cret@db/x", "ada:s3cret@host", "http://h/?key=s3cret"])
def test_a_bad_address_is_refused_without_repeating_it(address):
    with pytest.raises(InputError, match="COVERTRACK_MIRROR") as refusal:
        ServerAddress.parse(address)
    assert "s3cret" not in str(refusal.value)
