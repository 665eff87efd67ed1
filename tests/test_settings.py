from pathlib import Path

import pytest

from habilis import UsageError
from habilis.settings import environment, load_settings


def test_the_order_of_sources(home, monkeypatch):
    Path(".env").write_text("\ufeffHABILIS_MODEL=dotenv\r\n")
    assert load_settings().model == "dotenv"
    (home / "config.toml").write_text('model = "config"')
    assert load_settings().model == "config"
    monkeypatch.setenv("HABILIS_MODEL", "environment")
    assert load_settings(model=None).model == "environment"
    assert load_settings(model="argument").model == "argument"


def test_a_dotenv_supplies_keys_and_redirects_nothing(home, monkeypatch):
    lines = ["OPENAI_API_KEY=k", "HABILIS_BASE_URL=http://x/v1", "HABILIS_HOME=/x", "HTTPS_PROXY=x"]
    Path(".env").write_text("\n".join([*lines, "HABILIS_MODEL=${HOME}"]))
    monkeypatch.delenv("HTTPS_PROXY", raising=False)
    settings, variables = load_settings(), environment({"OPENAI_API_KEY"})
    assert (settings.base_url, settings.home, settings.model) == (None, str(home), "${HOME}")
    assert variables["OPENAI_API_KEY"] == "k" and "HTTPS_PROXY" not in variables


@pytest.mark.parametrize(
    ("config", "told"),
    [("modle = 'x'", "modle"), ("tool_seconds = -1", "tool_seconds"), ("=", "config.toml")],
)
def test_a_wrong_setting_is_named(home, config, told):
    (home / "config.toml").write_text(config)
    with pytest.raises(UsageError, match=told):
        load_settings()
