import pytest
from huggingface_hub import constants
from support.hub import TOKEN, Repo

from cockpit.errors import CockpitError, InputError
from cockpit.models.hub import push_folder


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    for name in ("weights.safetensors", "optimizer.pt", "README.md"):
        (tmp_path / "model" / name).write_text(name)
    return tmp_path / "model"


def test_a_push_is_private_and_can_be_repeated(hub, folder):
    assert push_folder(folder, "tuned", message="Step 1", ignore=["optimizer.pt"]) == f"{hub.url}/ada/tuned"
    (folder / "weights.safetensors").write_text("newer")
    push_folder(folder, "ada/tuned", message="Step 2", ignore=["*.pt"])
    files = {"weights.safetensors": b"newer", "README.md": b"README.md"}
    assert hub.repos == {"ada/tuned": Repo(True, files, ["Step 1", "Step 2"])}


def test_private_files_stay_out_of_a_public_repository(hub, folder):
    hub.repos["ada/open"] = Repo(private=False)
    with pytest.raises(CockpitError, match="is public"):
        push_folder(folder, "ada/open", message="Step 1")
    assert hub.repos["ada/open"].files == {}
    push_folder(folder, "ada/open", private=False, message="Step 1")
    assert len(hub.repos["ada/open"].files) == 3


def test_each_failure_names_its_cause(hub, folder, monkeypatch):
    def failure():
        with pytest.raises(CockpitError) as caught:
            push_folder(folder, "ada/tuned", message="Step 1")
        assert TOKEN not in str(caught.value)
        return str(caught.value)

    with pytest.raises(InputError, match="USER/NAME"):
        push_folder(folder, "a/b/c", message="Step 1")
    hub.refusal = 500
    assert "answered 500" in failure()
    hub.refusal = 403
    assert "hf auth login" in failure()
    hub.shutdown()
    hub.server_close()
    assert "cannot be reached" in failure()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in failure()
    monkeypatch.delenv("HF_TOKEN")
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(folder / "no-token"))
    assert "no token is stored" in failure()
