import json
from contextlib import closing

import psutil
from support.shell import cockpit, command, wait_for

from cockpit.inference.chat import Chat


def final_replies(chat, text, length=6):
    return {reply.side: reply.text for reply in chat.ask(text, 0, length, with_base=True)}


def test_chat_gives_the_answers_that_evaluation_scored(unbroken):
    before, after = (
        json.loads(unbroken.evaluation_file(moment).read_text()) for moment in ("before", "after")
    )
    with closing(Chat("unbroken")) as chat:
        chat.wait_until_ready(lambda _: None)
        assert chat.system == "be brief"
        for old, new in zip(before, after, strict=True):
            chat.forget()
            expected = {"base": old["turns"][0]["completion"], "tuned": new["turns"][0]["completion"]}
            assert final_replies(chat, new["subject"]) == expected
        assert final_replies(chat, new["subject"])["base"] != expected["base"]  # it now has a history

        pieces = []
        for reply in chat.ask("go on", 0, 1500):
            pieces.append(reply.text)
            chat.interrupt()
        assert (reply.cut, pieces[0]) == ("stopped", "a")
        assert len(reply.text) < 1000


def test_the_command_prints_one_reply_from_a_checkpoint(unbroken):
    arguments = ["--prompt", "question 1?", "--temperature", "0", "--length", "4"]
    assert cockpit("chat", "unbroken@20", *arguments).stdout == "aaaa\n"
    assert "Choose from: 10, 20, 30" in cockpit("chat", "unbroken@7", *arguments, status=2).stderr


def test_the_chat_process_ends_with_its_owner(tiny):
    owner = psutil.Popen(command("chat", tiny), stdin=-1)
    [server] = wait_for(lambda: [c for c in owner.children() if "cockpit.workers" in c.cmdline()])
    owner.kill()
    assert wait_for(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE, 20)
