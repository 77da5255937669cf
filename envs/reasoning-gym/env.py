"""One question from a generator of reasoning-gym, scored by that generator."""

import re
from typing import Any

import reasoning_gym


class Environment:
    def reset(self, seed: int, name: str, **settings: Any) -> str:
        self.questions = reasoning_gym.create_dataset(name, size=1, seed=seed, **settings)
        self.entry = self.questions[0]
        return self.entry["question"]

    def step(self, action: str) -> dict[str, Any]:
        answer = [action, *re.findall(r"<answer>(.*?)</answer>", action, re.DOTALL)][-1].strip()
        try:
            reward = float(self.questions.score_answer(answer, self.entry))
        except (ValueError, TypeError, LookupError, ArithmeticError):  # some parse the answer unguarded
            reward = 0.0
        return {"reward": reward, "done": True}
