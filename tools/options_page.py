"""Prints docs/options.md from the command line's own parser: python tools/options_page.py > docs/options.md"""

from collections import defaultdict

import click

from partcheck.cli.main import partcheck

INTRODUCTION = """# Commands and options

This page is generated from the parser by `tools/options_page.py`. `partcheck COMMAND --help` shows the same.
For completion in bash, add this line to `~/.bashrc`. For zsh, put `zsh_source`.

```sh
eval "$(_PARTCHECK_COMPLETE=bash_source partcheck)"
```
"""


def commands(group: click.Group, prefix: str = "") -> dict[str, click.Command]:
    found: dict[str, click.Command] = {}
    for name, command in group.commands.items():
        found |= commands(command, f"{name} ") if isinstance(command, click.Group) else {prefix + name: command}
    return found


def row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    users = defaultdict(list)
    print(INTRODUCTION, row("command", "what it does"), row("---", "---"), sep="\n")
    for name, command in commands(partcheck).items():
        context = click.Context(command)
        print(row(f"`{' '.join([name, *command.collect_usage_pieces(context)[1:]])}`", command.help or ""))
        for record in filter(None, (each.get_help_record(context) for each in command.params)):
            users[record].append(name)
    print("", row("option", "meaning", "commands"), row("---", "---", "---"), sep="\n")
    for (flag, meaning), names in sorted(users.items(), key=lambda pair: pair[0][0].lstrip("-")):
        print(row(f"`{flag}`", meaning, ", ".join(names)))
