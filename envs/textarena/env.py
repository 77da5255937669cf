"""A one-player game of TextArena, which pays when it ends."""

from typing import Any

import textarena


class Environment:
    def reset(self, seed: int, name: str, **settings: Any) -> str:
        self.game = textarena.make(name, **settings)
        self.game.reset(num_players=1, seed=seed)
        return self.game.get_observation()[1]

    def step(self, action: str) -> dict[str, Any]:
        is_done, _ = self.game.step(action)
        if not is_done:
            return {"observation": self.game.get_observation()[1], "reward": 0, "done": False}
        rewards, _ = self.game.close()
        return {"reward": float(rewards[0]), "done": True}
