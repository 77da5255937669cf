import pytest
from scipy import stats

from cockpit.evaluation.comparison import compare
from cockpit.rollouts.advantages import assign_advantages, batch_metrics
from cockpit.rollouts.episode import Episode, Turn
from cockpit.runs.result import verdict as sentence


def groups(*rewards):
    turns = [Turn("", "", [1], [2], False)]
    return [Episode(group, "", turns, reward) for group, some in enumerate(rewards) for reward in some]


def scored(rewards, task=None, start=None):
    return [{"reward": reward, "task": task, "start": start} for reward in rewards]


def test_advantages_compare_within_a_group_and_leave_out_unscored_episodes():
    episodes = groups([0, 2, None], [0.1, 0.1, 0.1])
    assign_advantages(episodes, "group")
    assert [e.advantage for e in episodes] == pytest.approx([-0.707, 0.707, 0, 0, 0, 0], abs=1e-3)
    metrics = batch_metrics(episodes)
    assert (metrics["reward"], metrics["frac_reward_zero_std"]) == pytest.approx((0.46, 0.5))


def test_the_interval_is_the_paired_one():
    before, after = [0, 5, 1, 9, 2, 7, None], [0.5, 5.2, 1.9, 9.1, 2.6, 7.4, 3]
    result = compare(scored(before), scored(after), {})
    assert result["interval"] == pytest.approx(stats.ttest_rel(after[:6], before[:6]).confidence_interval())
    assert (result["examples"], result["difference"], result["verdict"]) == (6, pytest.approx(0.45), "better")


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [([1] * 8, [0] * 8, "worse"), ([0, 1] * 4, [1, 0] * 4, "cannot tell"), ([0, 0], [1, 1], "cannot tell")],
)
def test_verdicts(before, after, verdict):
    assert compare(scored(before), scored(after), {})["verdict"] == verdict


def test_where_starts_did_not_repeat_the_interval_is_welchs():
    before, after = [0, 5, 1, 9, 2, 7], [0.5, 5.2, 1.9, 19.1, 2.6, 7.4]
    result = compare(scored(before, "a", "one"), scored(after, "a", "other"), {})
    assert result["interval"] == pytest.approx(
        stats.ttest_ind(after, before, equal_var=False).confidence_interval()
    )
    assert (result["paired"], result["tasks"]["a"]["verdict"]) == (False, "cannot tell")


def test_the_verdict_says_when_a_trivial_policy_does_as_well():
    before, after, lazy = scored([0] * 8), scored([0.4, 0.6] * 4), scored([0.6, 0.4] * 4)
    assert sentence(compare(before, after, {"waiting": lazy, "chance": before})) == (
        "The model is better than before, but waiting does as well (0.50)."
    )
    assert "beats trivial policies" in sentence(compare(before, after, {"chance": before}))


def test_one_episode_played_many_times_is_one_example():
    assert (
        compare(scored([0] * 16, "a", "same"), scored([0.01] * 16, "a", "same"), {})["verdict"]
        == "cannot tell"
    )
