"""Writes spec/fixtures/text/chat.json: small chat templates, and what transformers renders with each."""

import json
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

TARGET = Path(__file__).resolve().parents[1] / "fixtures" / "text" / "chat.json"
CALL = {"type": "function", "function": {"name": "weather", "arguments": {"city": 'Köln "Süd"', "days": [1, 2.5]}}}
MESSAGES = [
    {"role": "system", "content": "\u2003Be brief.\n"},
    {"role": "user", "content": "{{ 1 }} é?"},
    {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYes.", "tool_calls": [CALL]},
    {"role": "tool", "content": None},
]
TEMPLATES = [
    "{{ bos_token }}{% for m in messages %}<{{ m['role'] }}>{{ m.content | trim }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}\n",
    "  {% if true %}\r\n a\n\t{# note #}\n  {%+ if 1 +%}\n b {{- ' c ' -}} \n {%- endif %} d {% endif -%} \n e\n\n",
    "{% set ns = namespace(last=-1) %}{% set x = 0 %}{% for m in messages[::-1] if m.role != 'tool' %}"
    "{{ x }}{% set x = loop.index %}{% set ns.last = loop.revindex0 %}{{ loop.first }}{{ loop.previtem is defined }}"
    "{% if loop.index0 == 0 %}{% continue %}{% elif m.role in ('user', 'x') %}{% break %}{% else %}?{% endif %}"
    "{% endfor %}{{ x ~ ns.last }}{% for k in [] %}a{% else %}b{% endfor %}",
    "{% set c = messages[2].content %}{{ c.split('</think>')[-1].lstrip('\\n') + c.replace('\\n', '|', 2)[1:-3] }}"
    "{{ c.startswith(('x', '<t')) and not c.endswith('x') }}{{ messages[1].content[-2] }}{{ c | length }}"
    "{{ messages[0].role | capitalize | upper }}{{ 'É\\u00c9\\'' \"b\".lower() }}"
    "{{ 'a b '.rstrip().split(' ') | last }}",
    "{{ messages[2].tool_calls | tojson }}{{ messages[2].tool_calls[0].function | tojson(indent=2) }}"
    "{{ [[], {}, none, {'a': {'b': true}}] | tojson }}"
    "{% for k, v in messages[0].items() if k == 'role' %}{{ v }}{% endfor %}",
    "{{ messages | selectattr('role', 'equalto', 'user') | list == [messages[1]] }}{{ 'content' in messages[3] }}"
    "{{ messages | rejectattr('tool_calls') | map(attribute='role') | join(', ') }}{{ messages[0].get('name', 'N') }}"
    "{{ absent | default('d') }}{{ '' | default('e', true) }}{{ tools is none }}{{ messages[3].content }}",
    "{{ 1 + 2 * 3 - -7 // 2 }} {{ -7 % 3 }} {{ 6 / 4 }} {{ 1 < 2 <= 2 != 3 }} {{ 0 or '' or 'z' }} "
    "{{ 1 and [] | count }}"
    "{{ 'a' if 0 else 'b' if 1 }}{{ 'c' if 0 }}{{ 3 is odd }}{{ 'x' is not string }}{{ 2 not in [1] + [2] }}"
    "{{ range(5, 0, -2) | join }}{{ messages is iterable and messages[0] is mapping }}{{ not absent is defined }}",
    "{% macro count(n, mark='!') %}{{ count(n - 1, mark=mark) if n }}{{ n }}{{ mark }}{% endmacro %}{{ count(2) }}"
    "{% set text %} {% generation %}{{ count(1, '?') }}{% endgeneration %} {% endset %}{{ text | trim }}",
]


def main() -> None:
    tokens = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True}
    cases = [[source, render_jinja_template([MESSAGES], chat_template=source, **tokens)[0][0]] for source in TEMPLATES]
    TARGET.write_text(json.dumps({"messages": MESSAGES, "cases": cases}, indent=1) + "\n")


if __name__ == "__main__":
    main()
