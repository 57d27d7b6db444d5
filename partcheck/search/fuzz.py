"""Which generated graphs break this candidate?

Graphs go in rounds. What one round shows about the candidate shapes the next, and nothing depends on which job
finishes first, so a seed gives the same result on any number of workers.
"""

from __future__ import annotations

import copy
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType

from partcheck.commands.providers import names_a_provider
from partcheck.commands.setups import listed_ops, require_export_for_its_options
from partcheck.errors import PartcheckError, counted, listing
from partcheck.formats import own_folder
from partcheck.generation.taste import GeneratorWeights
from partcheck.ir.schema import LEFT_ALONE
from partcheck.options import Options, SearchOptions
from partcheck.parallel.journal import Journal
from partcheck.parallel.pool import open_pool
from partcheck.parallel.workplace import Workplace
from partcheck.results.report import Cause, Conformance, Covered, Report, Search
from partcheck.runtime.session import Session
from partcheck.search import fuzz_jobs, provider_case, provider_fuzz, repro
from partcheck.search.fuzz_jobs import Draw, Failing, Plan, Reduced, Sample, Tried
from partcheck.search.traits import title

Pending = dict[str, tuple[Sample, Failing]]
_DEFAULT_GRAPHS, _ROUND, _REDUCED_AT_ONCE = 200, 40, 4
_LIMIT_S = 20  # These graphs take milliseconds, so a hang need not be waited out.
_UNCONFIRMED = "unconfirmed"
_MOST_UNCONFIRMED, _MOST_DOUBTS = 2, 3
# A defect that needs nothing but an operator may hide others of that operator, so this many are reduced first.
_SURE_OF_AN_OPERATOR = 3


def fuzz(session: Session, folder: Path, options: SearchOptions, models: Sequence[str] = ()) -> Report:
    """Runs a campaign. Half of its graphs are near misses of what the `models` hold."""
    check = options.of_one_check()
    check = check.but(ops=listed_ops(check), ops_file=None, timeout=check.timeout or _LIMIT_S)
    require_export_for_its_options(options)
    _require_own(folder)
    jobs = provider_fuzz if names_a_provider(check) else fuzz_jobs
    with open_pool(session, Workplace(check), options.scheduler, options.time) as pool:
        ((_, plan),) = pool.run(jobs.plan, [None])
        plan.patterns = jobs.patterns_of(session, models, check, plan)
        if models and not plan.patterns:
            raise PartcheckError(
                f"{listing(models)}: no part of it can be generated anew. Give another model, or none."
            )
        journal = Journal(
            session, ("fuzz", check, plan.fingerprint, repr(plan.builds), repr(plan.patterns)), pool, options.time
        )
        campaign = _Campaign(session, journal, jobs, plan, check, folder)
        total = options.graphs or (10**9 if options.time else _DEFAULT_GRAPHS)
        for start in range(0, total, _ROUND):
            campaign.play_round(range(start, min(total, start + _ROUND)))
            if journal.is_late:
                break
    causes, outcomes = campaign.distinct(), campaign.outcomes
    report = Report(
        model="generated graphs",
        backend=check.backend,
        builds=plan.builds,
        seed=options.seed,
        command=options.but(scheduler=None).command("fuzz", *models, output=str(folder)),
        findings=[cause.finding for cause in causes],
        remarks=plan.remarks + journal.finish(),
        search=Search(
            unit="graph", tried=outcomes.total(), outcomes=dict(outcomes), causes=causes, covered=campaign.covered()
        ),
    )
    report.enter("graphs", campaign.doubts(), failed=causes)
    return report.concluded()


def _require_own(folder: Path) -> None:
    """Raises if a case that is yet to be found could replace a file of the user's."""
    own_folder.require_own(folder, (), "-o")
    for case in folder.glob("[0-9][0-9]*-*/"):
        repro.require_own_folder(case)
    samples = [path for ending in ("-symbol.json", ".onnx") for path in (folder / _UNCONFIRMED).glob(f"[0-9]*{ending}")]
    own_folder.require_own(folder / _UNCONFIRMED, [sample.name for sample in samples], "-o")


class _Campaign:
    def __init__(
        self, session: Session, journal: Journal, jobs: ModuleType, plan: Plan, options: Options, folder: Path
    ) -> None:
        """`jobs` makes, checks and reduces the graphs of one format."""
        self._session, self._journal, self._plan, self._options, self._folder = session, journal, plan, options, folder
        self._jobs, self._ops = jobs, {schema.op: schema for schema in plan.schemas}
        self._taste = GeneratorWeights(aim=frozenset(plan.aim), is_selective=plan.is_selective)
        self._wrong: Counter[str] = Counter()
        self.outcomes: Counter[str] = Counter()
        #: By what a reduced case needs. Several may stand for one defect.
        self.causes: dict[frozenset[str], Cause] = {}
        #: The traits of failures that were not reduced to a confirmed case, and how many reductions were tried.
        self._open: Counter[frozenset[str]] = Counter()
        #: The first graph that showed each of them.
        self._samples: dict[frozenset[str], Path] = {}
        self._doubts: list[str] = []

    def play_round(self, numbers: range) -> None:
        taste = copy.deepcopy(self._taste)
        draws = {f"graph {number}": Draw(f"{self._options.seed} {number}", taste, self._plan) for number in numbers}
        pending: Pending = {}
        results = self._journal.run(self._jobs.try_graph, Tried, draws, self._show)
        if not numbers.start:
            self._require_some_to_run(list(results.values()))
        for key, tried in results.items():
            self.outcomes[tried.outcome] += 1
            self._doubts += [tried.doubt] if tried.doubt else []
            self._taste.learn(tried.offered, tried.taken, tried.failed)
            self._taste.pairs |= tried.pairs
            self._wrong.update(tried.wrong)
            if tried.sample:
                pending |= {f"{key}, fault {n}": (tried.sample, failing) for n, failing in enumerate(tried.failures)}
        while wave := self._next_wave(pending):
            reduced = self._journal.run(self._jobs.reduce_failure, Reduced, wave)
            for key, (sample, failing) in wave.items():
                self._enter(sample, failing, reduced.get(key) or Reduced())
        self._taste.known = [needed for needed in self.causes if self._is_settled(needed)]

    def doubts(self) -> list[str]:
        unexplained = [each for each in self._open if not any(other < each for other in (*self.causes, *self._open))]
        unexplained = [each for each in unexplained if each not in self.causes]
        doubts = [
            f"Seen in {self._samples[each]}, but not reduced to a confirmed case: {', '.join(sorted(each))}."
            for each in unexplained
        ]
        if (unproved := self.outcomes["inconclusive"]) > self.outcomes["equivalent"]:
            doubts.append(f"{counted(unproved, 'graph')} proved nothing, which is more than passed.")
        elif not (self.outcomes["equivalent"] or self.causes):
            doubts.append("No graph was put to the test.")
        if missed := [op for op in self._plan.aim if not self._taste.offered["", op]]:
            doubts.append(f"--ops names {listing(missed)}, and no graph that ran had that. Give more --graphs.")
        uses_library = any(self._taste.offered["", op] for op in self._plan.library_ops)
        return [*(() if uses_library else self._plan.doubts), *doubts, *self._doubts[:_MOST_DOUBTS]]

    def covered(self) -> Covered:
        offered, taken = self._taste.offered, +self._taste.taken
        operators = {op: count for (before, op), count in sorted(taken.items()) if not before}
        traits = [second for _, second in taken if "=" in second]
        choices = [
            (schema.op, f"{each.name}={choice}")
            for schema in self._plan.schemas
            for each in schema.attributes
            for choice in each.choices
            if schema.op in operators and choice != each.default and choice[:1].isalpha()
            if not LEFT_ALONE.fullmatch(each.name)
        ]
        return Covered(
            operators=operators,
            attribute_values=sum(not trait.startswith("its ") for trait in traits),
            neighbours=len(taken) - len(operators) - len(traits),
            pairs=len(self._taste.pairs),
            never_taken=sorted(op for op in self._ops.keys() - operators.keys() if offered["", op]),
            never_ran=sorted(op for op in self._ops if not offered["", op]),
            never_tried=[" ".join(choice) for choice in choices if not offered[choice]],
            conformance=list(map(self._conformance, sorted({*operators, *self._wrong, *self._plan.aim}))),
        )

    def _conformance(self, op: str) -> Conformance:
        offered, taken, wrong = self._taste.offered["", op], self._taste.taken["", op], self._wrong[op]
        return Conformance(op, max(0, taken - wrong), max(0, offered - max(taken, wrong)), wrong)

    def _require_some_to_run(self, results: Sequence[Tried]) -> None:
        """If no graph runs and one error comes back, it is the options that are wrong."""
        if all(tried.outcome == fuzz_jobs.INVALID for tried in results):
            for problem, count in Counter(tried.problem for tried in results if tried.problem).most_common(1):
                if count > 1:
                    self._journal.finish()
                    raise PartcheckError(problem)

    def _next_wave(self, pending: Pending) -> Pending:
        """Counts the failures that a known fault explains, and picks a few of the others to reduce."""
        wave: Pending = {}
        for key, (_, failing) in sorted(pending.items(), key=lambda pair: pair[1][1].rank):
            if known := self._known(failing.traits):
                known.count += 1
                del pending[key]
            elif self._open[failing.traits] >= _MOST_UNCONFIRMED:
                del pending[key]
            elif len(wave) < _REDUCED_AT_ONCE and not any(other.traits <= failing.traits for _, other in wave.values()):
                wave[key] = pending.pop(key)
        return wave

    def _known(self, seen: frozenset[str]) -> Cause | None:
        explaining = (needed for needed in self.causes if needed < seen and self._is_settled(needed))
        return self.causes.get(seen) or next((self.causes[needed] for needed in explaining), None)

    def _in_a_sibling(self, needed: frozenset[str]) -> Cause | None:
        """Operators that declare the same attributes, as the reductions do, share the code that reads them."""
        ops = needed & self._ops.keys()
        if len(ops) != 1 or needed == ops:
            return None
        (op,) = ops
        siblings = (other for other, schema in self._ops.items() if schema.attributes == self._ops[op].attributes)
        twins = (frozenset(trait.replace(op, other, 1) for trait in needed) for other in siblings)
        return next((self.causes[twin] for twin in twins if twin in self.causes), None)

    def distinct(self) -> list[Cause]:
        return list({cause.folder: cause for cause in self.causes.values()}.values())

    def _is_settled(self, needed: frozenset[str]) -> bool:
        return not needed <= self._ops.keys() or len(needed) > 1 or self.causes[needed].count >= _SURE_OF_AN_OPERATOR

    def _enter(self, sample: Sample, original: Failing, reduced: Reduced) -> None:
        if reduced.failing is None:
            self._open[original.traits] += 1
            if original.traits not in self._samples:
                ending, contents = sample.file()
                path = self._samples[original.traits] = self._folder / _UNCONFIRMED / f"{len(self._open)}{ending}"
                own_folder.publish(self._drafts({path.name: contents}), path.parent, "-o")
        elif known := self._known(reduced.failing.traits):
            known.count += 1
        elif sibling := self._in_a_sibling(reduced.failing.traits):
            sibling.count += 1
            self.causes[reduced.failing.traits] = sibling
        else:
            finding = reduced.failing.finding
            cause = title(finding, reduced.failing.traits)
            words = re.findall(r"[a-z]+\d*", cause.lower())[:8]
            folder = self._folder / "-".join([f"{len(self.distinct()) + 1:02}", *words])
            repro.publish(self._drafts(reduced.contents), folder)
            options = self._options.but(quantize=sample.quantize)
            located = (provider_case if sample.onnx else repro).located(finding, folder, options, reduced.given)
            self.causes[reduced.failing.traits] = Cause(cause=cause, finding=located, folder=str(folder))
        self._show([])

    def _drafts(self, contents: Mapping[str, bytes]) -> Path:
        return own_folder.drafted(self._session.new_path(), contents)

    def _show(self, done: Sequence[Tried]) -> None:
        self._session.headline = f"{self.outcomes.total() + len(done)} graphs, {counted(len(self.distinct()), 'fault')}"
