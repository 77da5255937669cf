import pytest
from torch.optim.optimizer import register_optimizer_step_pre_hook


@pytest.fixture
def updates():
    """The optimizer's settings at each update."""
    seen = []
    hook = register_optimizer_step_pre_hook(
        lambda optimizer, *_: seen.append(dict(optimizer.param_groups[0]))
    )
    yield seen
    hook.remove()
