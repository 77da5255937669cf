"""One question from a generator of reasoning-gym, scored by that generator."""

import re
from typing import Any

import reasoning_gym

_NUMBER = r"-?\d+(?:,\d{3})*(?:\.\d+)?"


class Environment:
    def reset(self, seed: int, name: str, **settings: Any) -> str:
        self.questions = reasoning_gym.create_dataset(name, size=1, seed=seed, **settings)
        self.entry = self.questions[0]
        return self.entry["question"]

    def step(self, action: str) -> dict[str, Any]:
        gold = str(self.entry["answer"])
        numbers = re.findall(_NUMBER, action) if re.fullmatch(_NUMBER, gold) else []
        answer = [action, *numbers, *re.findall(r"<answer>(.*?)</answer>", action, re.DOTALL)][-1].strip()
        try:
            reward = float(self.questions.score_answer(answer, self.entry))
        except (ValueError, TypeError, LookupError, ArithmeticError):  # some parse the answer unguarded
            reward = 0.0
        # Many generators pay this share for text that holds the answer, which copying the question earns.
        is_for_holding = reward < 1 and gold in answer and reward == len(gold) / len(answer)
        return {"reward": 0.0 if is_for_holding else reward, "done": True}
