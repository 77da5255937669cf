import torch
from peft import LoraConfig, get_peft_model
from support.tiny import random_model
from torch.utils._python_dispatch import TorchDispatchMode

from cockpit.generation.merged import merged


class Operators(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += 1
        return operator(*args, **kwargs or {})


def adapted():
    config = LoraConfig(target_modules="all-linear", init_lora_weights=False)
    return get_peft_model(random_model(num_hidden_layers=8), config).eval()


@torch.no_grad()
def test_a_merged_model_gives_the_same_logits_in_fewer_operations():
    model, ids = adapted(), torch.tensor([[7, 8, 9]])
    with Operators() as plain:
        expected = model(ids).logits
    with merged(model), Operators() as fewer:
        found = model(ids).logits
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert fewer.count < 0.6 * plain.count


def test_the_weights_are_as_they_were_and_can_be_trained_again():
    model = adapted().bfloat16()
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    with merged(model):
        pass
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert model(torch.tensor([[7]])).logits.requires_grad
