"""An assistant's message as the text that the model should write after its generation prompt.

A template renders history, which is often not what a model writes: it may delete reasoning, or begin
otherwise than the generation prompt. Then the reply is put together from the parts that it does render.
"""

from contextlib import suppress

from cockpit.data.reasoning import open_syntax, split_reasoning
from cockpit.data.rows import Message, text_of
from cockpit.models.omissions import omitted_from
from cockpit.models.prefix_tree import shared_length
from cockpit.models.template import QUESTION, Options, Template, TemplateRefused, Tools

_SLOT = "\ufdd1"


def prompt_and_reply(
    template: Template, before: list[Message], message: Message, tools: Tools, options: Options
) -> tuple[str, str]:
    """Return the prompt and the reply, which runs on to whatever the template puts after a turn."""

    def state(generation_prompt: str) -> tuple[bool, bool]:
        is_open = open_syntax(generation_prompt) is not None
        return is_open, generation_prompt.rstrip().endswith(template.syntax.closer)

    prompt = template.apply(before, True, tools, options)
    whole = template.apply([*before, message], False, tools, options)
    if whole.startswith(prompt) and not omitted_from(whole[len(prompt) :], message):
        return prompt, whole[len(prompt) :]

    # Some templates render the turns before differently once this one follows, so it is tried alone.
    def alone(turn: Message) -> str:
        return template.apply([QUESTION, turn], False, tools, options)

    generation_prompt = template.apply([QUESTION], True, tools, options)
    with suppress(TemplateRefused):
        whole = alone(message)
        if (
            whole.startswith(generation_prompt)
            and state(generation_prompt) == state(prompt)
            and not omitted_from(whole[len(generation_prompt) :], message)
        ):
            return prompt, whole[len(generation_prompt) :]

    content, reasoning = text_of(message), message.get("reasoning_content", "")
    bare = alone(template.thinking(message, "") | {"content": _SLOT if content else ""})
    text_alone = alone({"role": "assistant", "content": _SLOT})
    body = bare[min(shared_length(bare, text_alone), text_alone.rfind(_SLOT)) :]
    body = body.replace(_SLOT, content) if _SLOT in body or not content else f"{content}\n\n{body}"
    is_open, is_closed = state(prompt)
    if is_open:
        syntax = open_syntax(prompt) or template.syntax
        return prompt, reasoning + syntax.before + syntax.closer + syntax.after + body
    return prompt, template.syntax.write(reasoning) + body if reasoning and not is_closed else body


def prefilled_prompt(
    template: Template, before: list[Message], start: Message, tools: Tools, options: Options
) -> str:
    """Return a prompt that ends within the assistant's turn, after `start` as it is written."""
    content = text_of(start)
    reasoning, answer = split_reasoning(content)
    if answer is None and template.knows_reasoning:
        start = template.thinking(start | {"content": ""}, f"{reasoning}{_SLOT}")
    else:
        start = start | {"content": content + _SLOT}
    message = template.recast([QUESTION, start])[-1]
    prompt, reply = prompt_and_reply(template, before, message, tools, options)
    return prompt + reply.partition(_SLOT)[0] if _SLOT in reply else prompt
