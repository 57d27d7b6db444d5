"""Lists the slips that one edit of one line can make in the backend's source. The rules know C++, but no kernel."""

import hashlib
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).parent
MUTATED = ("kernels.cc", "engine.cc")

#: The source has spaces around binary operators, which tells them from pointers and references.
OPERATORS = {
    "+": ["-"], "-": ["+"], "*": ["+", "/"], "/": ["*"], "%": ["/"], "<<": [">>"], ">>": ["<<"], "&": ["|"],
    "<": ["<=", ">"], "<=": ["<", "=="], ">": [">=", "<"], ">=": [">", "=="], "==": ["!="], "!=": ["==", "<", ">"],
    "&&": ["||"], "||": ["&&"], "+=": ["=", "-="], "*=": ["=", "+="], "/=": ["*="], "|=": ["=", "&="],
}  # fmt: skip
PAIRS = [
    ("min", "max"), ("fmin", "fmax"), ("true", "false"), ("continue", "break"), ("height", "width"), ("i", "j"),
    ("x", "y"), ("strideY", "strideX"), ("padY", "padX"), ("dilateY", "dilateX"), ("top", "left"), ("from", "to"),
    ("low", "high"), ("in", "out"), ("scale", "shift"), ("kConvLanes", "kDenseLanes"), ("channels", "filters"),
]  # fmt: skip
TWINS = dict(PAIRS) | {second: first for first, second in PAIRS}
TERM = r"[A-Za-z_][\w.]*(?:\[[^\[\]]*\])?(?![\w.(\[]|->)"
#: Each rule is a name, a pattern and what replaces one match of it.
REWRITES = [
    ("bound", r"(?<= [<>] )[\w.]+(?=;| &&| \|\||\))|(?<= [<>]= )[\w.]+(?=;| &&| \|\||\))", r"\g<0> - 1"),
    ("bound", r"(?<= [<>] )[\w.]+(?=;| &&| \|\||\))|(?<= [<>]= )[\w.]+(?=;| &&| \|\||\))", r"\g<0> + 1"),
    ("dropped term", rf" [-+*/] {TERM}", ""),
    ("dropped term", rf"(?<![\w.>]){TERM} [+*] ", ""),
    ("dropped clause", r" (?:&&|\|\|) [^&|();]+(?=[);]| &&| \|\|)", ""),
    ("dropped clause", r"(?<=if \()[^&|()]+ (?:&&|\|\|) ", ""),
    ("dropped call", r"__builtin_(?:fabsf|sqrtf)(?=\()", ""),
    ("dropped call", r"\bf?(?:min|max)\(([^(),]+), [^(),]+\)", r"(\1)"),
    ("dropped sign", r"(?<=[ (])[-!](?=\w)", ""),
    ("condition", r"(?<=if \().*?(?=\) [\w{])", "true"),
    ("condition", r"(?<=if \().*?(?=\) [\w{])", "false"),
    ("dropped statement", r"^( +)(?!const |float|int |bool |return |for |while |[A-Z}]).*;$", r"\1;"),
    ("static", r"^( +)(?=(?:const )?(?:float|int|bool|[A-Z]\w+)[*&]? \w+(?:\[\w+\])*(?: =|;))", r"\1static "),
    ("type", r"(?<= )float(?= \w+ =)", "int"),
]


@dataclass(frozen=True)
class Mutant:
    file: str
    line: int
    rule: str
    before: str
    after: str

    @property
    def id(self) -> str:
        return f"{self.file[0]}{self.line}-{hashlib.sha256(self.after.encode()).hexdigest()[:6]}"

    @property
    def diff(self) -> str:
        return f"{self.file}:{self.line} ({self.rule})\n  - {self.before.strip()}\n  + {self.after.strip()}"

    def source(self) -> str:
        lines = (SOURCE / self.file).read_text().split("\n")
        lines[self.line - 1] = self.after
        return "\n".join(lines)


def other_numbers(literal: str) -> list[str]:
    if not literal.endswith("f"):
        return [str(int(literal) + 1), str(int(literal) - 1)]
    value = float(literal[:-1])
    return [f"{other:#.8g}f" for other in ([value * 2, value / 2, value * 1.1, 0.0] if value else [1.0, 0.001])]


def replacements(code: str) -> Iterator[tuple[str, re.Match[str], str]]:
    for match in re.finditer(r"(?<= )\S+(?= )", code):
        yield from (("operator", match, other) for other in OPERATORS.get(match[0], ()))
    for match in re.finditer(r"(?<![\w.])\d+(?:\.\d+(?:e-?\d+)?f)?(?![\w.])", code):
        yield from (("constant", match, other) for other in other_numbers(match[0]))
    for match in re.finditer(r"\w+", code):
        if match[0] in TWINS:
            yield "name", match, TWINS[match[0]]
    for rule, pattern, template in REWRITES:
        yield from ((rule, match, match.expand(template)) for match in re.finditer(pattern, code))


def mutants(seed: int) -> list[Mutant]:
    """Returns every mutant, in the seed's order, so that any prefix is a uniform sample."""
    found: dict[str, Mutant] = {}
    for file in MUTATED:
        for number, line in enumerate((SOURCE / file).read_text().split("\n"), 1):
            code = line.partition("//")[0].rstrip()
            # A line that starts in the first column is a declaration, unless it holds a whole function.
            start = 0 if code.startswith(" ") else code.find("{ return")
            for rule, match, new in replacements(code):
                if 0 <= start <= match.start():
                    mutant = Mutant(file, number, rule, code, code[: match.start()] + new + code[match.end() :])
                    found.setdefault(mutant.id, mutant)
    return random.Random(seed).sample(list(found.values()), len(found))
