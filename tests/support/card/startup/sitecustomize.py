"""Every process that loads torch gets the card. The commands load none, and stay quick."""

import sys
from contextlib import nullcontext

if {"cockpit.training", "cockpit.workers"} & set(sys.orig_argv):
    import torch
    from support.card import kernels, operators

    from cockpit.generation import graphs

    def compile_without_kernels(*function, mode=None, options=None, usual=torch.compile, **others):
        """Graphs are traced and differentiated as on a GPU, and then run operator by operator."""
        return usual(*function, **others | {"backend": "aot_eager"})

    torch.compile = compile_without_kernels
    kernels.mend_triton_interpreter()
    operators.install()
    graphs.recorded = operators.recorded

if "cockpit.workers" in sys.orig_argv and sys.orig_argv[-1] == "selftest":
    from cockpit.selftest import fixtures, speed

    # The CPU could not compute a model of 3B, and the card's times mean nothing.
    fixtures.Fixtures.large = fixtures.Fixtures.small
    speed._SLOWEST = 0
    speed.torchs_own_attention = nullcontext  # The card has no cuDNN.
    fixtures._SECONDS_FOR_A_COMMAND = 3600  # Triton's interpreter takes minutes for a step with Unsloth.
    speed._SAMPLED = speed._ANSWER = 4
    speed._PROMPT = 16
