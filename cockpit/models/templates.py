"""Chat templates of our own. They add no tokens, because an adapter could not learn new ones."""

import json

PLAIN = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "{{ message['role'] | capitalize }}:{{ ' ' + message['content'].lstrip() }}"
    "{{ eos_token if message['role'] == 'assistant' else '' }}{{ '\\n\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)

# This goes before a template that drops tools, and rewrites the messages that it will see as plain text.
# Being part of the template, it travels with the tokenizer into chat and every export.
TOOLS_AS_TEXT = r"""
{%- set ours = namespace(messages=[], guide='', after_result=false) -%}
{%- if tools -%}
  {%- set ours.guide = 'You may call these tools:\n' -%}
  {%- for tool in tools -%}
    {%- set ours.guide = ours.guide + (tool['function'] or tool) | tojson + '\n' -%}
  {%- endfor -%}
  {%- set ours.guide = ours.guide + 'To call one, write ' -%}
  {%- set ours.guide = ours.guide + '<tool_call>{"name": NAME, "arguments": {...}}</tool_call>' -%}
{%- endif -%}
{%- for message in messages -%}
  {%- set turn = namespace(role=message['role'], content=message['content'] or '') -%}
  {%- for call in message['tool_calls'] or [] -%}
    {%- set made = {'name': call['function']['name'], 'arguments': call['function']['arguments']} -%}
    {%- set gap = '\n' if turn.content else '' -%}
    {%- set turn.content = turn.content + gap + '<tool_call>' + made | tojson + '</tool_call>' -%}
  {%- endfor -%}
  {%- if turn.role == 'tool' -%}
    {%- set turn.role = 'user' -%}
    {%- if turn.content is string -%}
      {%- set turn.content = '<tool_response>' + turn.content + '</tool_response>' -%}
    {%- endif -%}
  {%- endif -%}
  {%- if loop.first and ours.guide -%}
    {%- if turn.content is not string -%}
      {%- set turn.content = [{'type': 'text', 'text': ours.guide + '\n\n'}] + turn.content -%}
    {%- elif turn.role == 'system' -%}
      {%- set turn.content = turn.content + '\n\n' + ours.guide -%}
    {%- else -%}
      {%- set turn.content = ours.guide + '\n\n' + turn.content -%}
    {%- endif -%}
  {%- endif -%}
  {%- if ours.after_result and turn.role == 'user' and turn.content is string -%}
    {%- set turn.content = ours.messages[-1]['content'] + '\n' + turn.content -%}
    {%- set ours.messages = ours.messages[:-1] -%}
  {%- endif -%}
  {%- set ours.after_result = message['role'] == 'tool' and turn.content is string -%}
  {%- set turn.message = {'role': turn.role, 'content': turn.content} -%}
  {%- for key in ['reasoning_content', 'thinking', 'reasoning'] if message[key] -%}
    {%- set turn.message = dict(turn.message, **{key: message[key]}) -%}
  {%- endfor -%}
  {%- set ours.messages = ours.messages + [turn.message] -%}
{%- endfor -%}
{%- set messages = ours.messages -%}
{%- set tools = none -%}
""".strip()


def default_system(system: str) -> str:
    """Return Jinja that goes before a template, and gives this system prompt to conversations without one."""
    message = json.dumps({"role": "system", "content": system}, ensure_ascii=False)
    with_it = f"{{%- set messages = [{message}] + messages -%}}"
    return f"{{%- if messages[0]['role'] != 'system' -%}}{with_it}{{%- endif -%}}"
