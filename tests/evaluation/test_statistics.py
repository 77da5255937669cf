import pytest
from scipy import stats

from cockpit.evaluation.comparison import compare
from cockpit.rollouts.advantages import assign_advantages, batch_metrics
from cockpit.rollouts.episode import Episode, Turn
from cockpit.runs.examples import examples_of
from cockpit.runs.result import result_lines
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


def test_the_interval_of_a_loss_is_students_paired_one():
    before, after = [0.5, 5.2, 1.9, 9.1, 2.6, 7.4, 3], [0, 5, 1, 9, 2, 7, None]
    result = compare(scored(before), scored(after), {}, "loss")
    assert result["interval"] == pytest.approx(
        [*stats.ttest_rel(after[:6], before[:6]).confidence_interval()]
    )
    assert (result["examples"], result["difference"], result["verdict"]) == (
        6,
        pytest.approx(-0.45),
        "better",
    )


@pytest.mark.parametrize(
    ("wins", "verdict"), [(0, "cannot tell"), (4, "cannot tell"), (5, "cannot tell"), (6, "better")]
)
def test_a_few_wins_and_no_loss_are_not_enough(wins, verdict):
    result = compare(scored([0] * 32), scored([1] * wins + [0] * (32 - wins)), {})
    low, high = result["interval"]
    assert (result["verdict"], low > 0, low < wins / 32 < high) == (verdict, verdict == "better", True)


def test_a_change_in_loss_that_is_sure_but_tiny_is_no_gain():
    result = compare(
        scored([2 + n / 9 for n in range(32)]), scored([1.9999 + n / 9.001 for n in range(32)]), {}, "loss"
    )
    assert (result["verdict"], result["interval"][1] < 0) == ("cannot tell", True)
    assert sentence(result) == "The model has hardly changed."


def test_a_loss_that_is_no_longer_a_number_is_worse():
    result = compare(scored([1, 2, 3]), scored([1, "nan", 3]), {}, "loss")
    assert (result["verdict"], result["after"]) == ("worse", "nan")
    assert "2.00 → nan" in result_lines(result)[1]


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [([1] * 8, [0] * 8, "worse"), ([0, 1] * 4, [1, 0] * 4, "cannot tell"), ([0, 0], [1, 1], "cannot tell")],
)
def test_verdicts(before, after, verdict):
    assert compare(scored(before), scored(after), {})["verdict"] == verdict


def test_where_starts_did_not_repeat_the_result_says_so():
    before, after = ([scored([n % 2 * gain], "a", f"{gain} {n}")[0] for n in range(32)] for gain in (0.1, 1))
    result = compare(before, after, {})
    assert (result["paired"], result["tasks"]["a"]["verdict"]) == (False, "better")


def test_the_verdict_says_when_a_trivial_policy_does_as_well():
    before, after, lazy = scored([0] * 16), scored([0.4, 0.6] * 8), scored([0.6, 0.4] * 8)
    assert sentence(compare(before, after, {"waiting": lazy, "chance": before})) == (
        "The model is better than before, but waiting does as well (0.50)."
    )
    assert "beats trivial policies" in sentence(compare(before, after, {"chance": before}))


def test_one_episode_played_many_times_is_one_example():
    assert (
        compare(scored([0] * 16, "a", "same"), scored([0.01] * 16, "a", "same"), {})["verdict"]
        == "cannot tell"
    )


def test_an_episode_that_is_replayed_is_one_example_unless_its_start_hides_something():
    before = scored([0] * 16, "a", "same")
    assert compare(before, scored([1] * 16, "a", "same"), {})["verdict"] == "cannot tell"
    guesses = [
        episode | {"turns": [{"completion": str(n % 8)}]}
        for n, episode in enumerate(scored([1] * 16, "a", "same"))
    ]
    assert compare(before, guesses, {})["verdict"] == "better"


def test_a_large_lead_on_few_episodes_may_be_chance_and_other_starts_are_neither_fixed_nor_broken():
    before, after, rival = (
        [{"reward": reward, "subject": str(n), "start": f"{end} {n}"} for n, reward in enumerate(rewards)]
        for end, rewards in enumerate([(0, 1, 1), (1, 0, 1), (0, 0, 1)])
    )
    assert "its lead over waiting (0.33) may be chance" in sentence(
        compare(before, after, {"waiting": rival})
    )
    assert "Too few examples are held out" in sentence(compare(before, after, {}))
    assert [len(some) for some in examples_of(before, after).values()] == [1, 0, 0]
