"""The page in a real browser."""

import json
import re
import shutil

import pytest
from commands import TINY
from playwright.sync_api import expect, sync_playwright

from msvr.tuning import export, load, stop, train
from msvr.tuning.commands.tune import run_here
from msvr.tuning.report import report
from msvr.tuning.storage.live import LocalLive

MARKS = ".scatterlayer .point, .scatterlayer .js-line, .barlayer .point"
#: The text that sticks out of its card or figure, and the scores that are broken across lines.
CUT_OFF = """() => [...document.querySelectorAll("td, dd, dt, h2, h4, p, .ytick text, .xtick text, .xtitle, .ytitle")]
  .filter((element) => {
    const range = document.createRange();
    range.selectNodeContents(element);
    const text = range.getBoundingClientRect();
    const box = element.closest(".plot, .table, .tiles div, .card, main").getBoundingClientRect();
    const broken = element.matches("dd") && range.getClientRects().length > 1;
    return text.width && (broken || text.left < box.left - 1 || text.right > box.right + 1);
  })
  .map((element) => element.textContent)"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens the report of some folders. The test fails if the page logs an error or asks for anything."""
    page, errors, requests, path = browser.new_page(), [], [], tmp_path / "page.html"
    page.on("console", lambda message: errors.append(message.text) if message.type in ("error", "warning") else None)
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))

    def open_page(*folders, width=1280, figures=True):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(report(folders, path).as_uri())
        if figures:  # drawing them takes most of a visit's time
            page.wait_for_selector("body[data-drawn]", timeout=120_000)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(CUT_OFF) == []
        return page

    yield open_page
    page.close()
    assert errors == []
    assert set(requests) == {path.as_uri()}


def drawn(page):
    """The titles of the figures, all of which must show some data."""
    marks = page.eval_on_selector_all(".plot", "(all, marks) => all.map(p => p.querySelectorAll(marks).length)", MARKS)
    assert all(marks), marks
    return page.locator("figcaption").all_inner_texts()


def test_a_plain_study_names_its_winner_and_draws_every_figure(visit, studies):
    page, summary = visit(studies("plain")), json.loads((studies("plain") / "summary.json").read_text())
    assert page.inner_text(".answer h2").startswith(f"Winner: trial {summary['best_trial']},")
    assert "lucky" in page.inner_text(".answer")
    assert page.inner_text("pre").strip() == (studies("plain") / "best.yaml").read_text().strip()
    assert drawn(page) == [
        *("gap", "training objective", "What sets the top trials apart", "How trials ended, by lr"),
        *("lr (η)", "alpha (α)", "beta (β)", "tracker's error", "stagewise rule"),
    ]
    assert "search.sampler=random" in page.inner_text("main")
    assert page.locator("figure", has_text="lr (η)").locator(".shapelayer path").count() > 0

    curves = page.locator(".plot").first
    assert curves.evaluate("plot => plot.layout.yaxis.type") == "log"
    page.get_by_role("button", name="passes").click()
    assert curves.locator(".xtitle").text_content() == "passes"
    before, button = curves.locator(".trace").count(), page.locator(".legend button").first
    own = curves.evaluate("plot => plot.data.map(trace => trace.legendgroup)").count(button.get_attribute("value"))
    button.click()
    assert 0 < curves.locator(".trace").count() == before - own < before


def test_a_ladder_shows_each_rung_the_fitted_line_and_its_cost(visit, studies):
    page, record = visit(studies("ladder")), load(studies("ladder"))
    ladder, titles = record.summary["ladder"], drawn(page)
    assert {f"Rung {rung['rung']}: {rung['label']}" for rung in ladder["rungs"]} <= set(titles)
    assert any(title.startswith("lr against size") for title in titles)
    smallest = page.locator("figure", has_text="Rung 0:").locator(".scatterlayer .point")
    assert smallest.count() == record.trials.query("rung == 0").value.notna().sum()
    assert f"The study cost {ladder['cost']:.2f} of 100 full runs" in page.inner_text("main")
    low, high = ladder["forecast"]["intervals"]["lr"]
    assert f"{low:.3g} to {high:.3g}" in page.locator(".table", has_text="The forecast for").inner_text()


def test_a_function_shows_its_own_settings_and_numbers_alone_and_beside_another_study(visit, studies, hostile):
    page, record = visit(studies("function")), load(studies("function"))
    assert page.inner_text(".answer h2").startswith(f"Winner: trial {record.summary['best_trial']}, x 0.")
    assert page.locator("table").first.locator("th").all_text_contents() == ["trial", "x", hostile, "error"]
    assert drawn(page) == [
        *("error", "error", "train/loss", "seconds", "What sets the top trials apart", "How trials ended, by x")
    ]
    assert not re.search("method|warm start|samples|rule", page.inner_text("main"))
    assert page.evaluate("window.hacked") is None
    assert "lr (η)" in drawn(visit(studies("function"), studies("function"), studies("plain")))


def test_a_running_study_draws_its_unfinished_trials(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(LocalLive, "interval", 0)

    def halt(event):
        if (event["trial"], event.get("evaluation")) == (7, 3):
            stop(tmp_path / "out", wait=False)

    run_here(TINY | {"search": {"pack": 4, "pruner": "none"}}, tmp_path / "out", callbacks=[halt])
    record = load(tmp_path / "out")
    plot = visit(tmp_path / "out").locator("section", has_text="Unfinished trials").locator(".plot")
    curves = dict(plot.evaluate("plot => plot.data.map(trace => [trace.name, trace.y])"))
    assert len(curves.pop(f"trial {record.summary['best_trial']}, the best so far")) == 4
    unfinished = record.steps[~record.steps.trial.isin(record.trials.trial)].groupby("trial").value
    assert len(curves) > 1
    assert curves == {f"trial {trial}": pytest.approx(values.tolist(), rel=1e-5) for trial, values in unfinished}


def test_a_comparison_gives_its_verdict_on_a_phone(visit, studies):
    page = visit(studies("compare"), width=375)
    verdict = json.loads((studies("compare") / "summary.json").read_text())["comparison"]
    assert page.inner_text(".answer h2") == (f"{verdict['winner']} wins" if verdict["winner"] else "No clear winner")
    assert f"{10 ** verdict['arms'][0]['mean']:#.4g}" in page.locator("table").first.inner_text()
    assert "Means over 3 fresh seeds, with 95% intervals" in page.inner_text("main")
    assert page.locator(".plot").first.locator(".point").count() == 2 * (3 + 1)


def test_studies_stand_side_by_side_whatever_their_state(visit, studies, unstarted):
    page = visit(studies("shapes"), studies("diverged"), unstarted)
    headlines = page.locator(".answer h2").all_inner_texts()
    assert headlines[1:] == ["No trial is complete", "No trial is complete yet running"]
    left, right = (card.bounding_box() for card in page.locator(".answer").all()[:2])
    assert left["y"] == right["y"]
    assert {"Expected best gap", "constant rule", "linear rule"} <= set(drawn(page))
    assert "3 of 3 trials diverged" in page.inner_text("main")


def test_a_name_and_a_label_stay_text(visit, studies):
    page = visit(studies("<script>window.hacked=1"))
    assert page.inner_text("h1") == "<script>window.hacked=1"
    assert "<script>window.hacked=1</script>" in page.inner_text(".facts")
    assert {"auc, sox", "ap, sox"} <= set(page.locator(".legend button").all_inner_texts())
    assert page.evaluate("window.hacked") is None


def test_settings_and_errors_stay_text_inside_figures(visit, made_up, hostile):
    page = visit(made_up(60, methods=[hostile, "<b>&amp;</b>"], error=hostile))
    assert hostile in page.locator(".table", has_text="commonest errors").inner_text()
    assert hostile in page.locator(".legend button").all_inner_texts()
    assert "<b>&amp;</b>" in page.locator(".ytick").all_text_contents()
    curves = page.locator(".plot").first
    curves.evaluate("plot => Plotly.Fx.hover(plot, [2, 3].map(curveNumber => ({curveNumber, pointNumber: 0})))")
    assert "<b>&amp;</b>" in curves.locator(".hoverlayer .name").all_text_contents()
    assert page.locator("main img, main b").count() == 0
    assert page.evaluate("window.hacked") is None


def test_5000_trials_give_a_bounded_page(visit, made_up):
    page = visit(made_up(5000))
    assert "5,000" in page.inner_text(".tiles")
    assert "Expected best gap" in drawn(page)
    assert page.locator(".point").count() < 2500
    assert page.locator("canvas").count() == 0
    assert len(page.evaluate("[...document.querySelectorAll('.panel script')].map(s => s.text).join('')")) < 600_000


def test_trials_that_diverged_or_fell_to_chance_are_counted_and_drawn(visit, studies):
    page = visit(studies("collapsed"))
    text = page.inner_text("main")
    assert "1 of 9 trials diverged" in text
    assert "1 trial ended near chance" in text
    plot = page.locator("figure", has_text="cosine-sqrt rule").locator(".plot")
    low, high = plot.evaluate("plot => plot.layout.yaxis.range")
    (height,) = plot.evaluate("plot => plot.data.flatMap(trace => trace.y.filter((y, i) => trace.x[i] == 300))")[:1]
    assert low < height < high
    for words in (
        "95% interval",
        "best.yaml",
        "msvr export",
        "so many blocks",
        "passes count",
        "The weakest 5 of 10 tasks",
    ):
        assert words in text


@pytest.mark.parametrize("width", [390, 1280])
def test_a_clear_winner_with_every_sample_counted(visit, studies, width):
    folder = studies("clear")
    page, record = visit(folder, studies("collapsed"), width=width, figures=width < 600), load(folder)
    assert page.inner_text(".answer h2") == "lr=0.02 wins"
    assert "Other test rows could move a difference" in page.inner_text(".answer")
    assert f"{4 * record.trials.samples.sum():,}" in page.locator("table").first.inner_text()
    behind = page.locator(".answer tr", has_text="clearly behind").inner_text()
    assert f"{record.summary['comparison']['arms'][1]['difference']['mean']:.2f}" in behind


def test_a_zoom_keeps_its_labels_and_outlasts_hiding_a_line(visit, studies):
    page = visit(studies("plain"))
    plot = page.locator("figure", has_text="stagewise rule").locator(".plot")
    assert plot.evaluate("plot => plot.layout.xaxis.tickvals.length")
    plot.evaluate("plot => Plotly.relayout(plot, {'xaxis.range[0]': -1.95, 'xaxis.range[1]': -1.75})")
    expect(plot.locator(".xtick").nth(1)).to_be_attached()
    page.locator(".panel", has_text="stagewise rule").locator(".legend button").first.click()
    assert plot.evaluate("plot => plot.layout.xaxis.range") == [-1.95, -1.75]


def test_a_run_has_a_page_alone_and_beside_the_study_that_it_repeats(visit, studies, tmp_path):
    train(export(studies("collapsed"))[0], tmp_path / "run")
    page = visit(tmp_path / "run")
    assert page.inner_text(".answer h2") == "One run: sox under the cosine-sqrt rule"
    assert drawn(page)[:2] == ["validation auc", "training objective"]
    for width in (390, 1280):
        text = visit(tmp_path / "run", studies("collapsed"), width=width, figures=False).inner_text("main")
        assert "trained the same config on the same rows" in text
        assert "no two have a final score" not in text


@pytest.mark.parametrize("width", [390, 1280])
def test_two_studies_on_the_same_rows_are_set_against_each_other(visit, studies, width):
    first = visit(studies("ladder"), studies("collapsed"), width=width, figures=width < 600).locator(".card").first
    better, worse = sorted(("ladder", "collapsed"), key=lambda name: -load(studies(name)).summary["test"])
    assert re.match(rf"{better} is (better: it is )?ahead of {worse} by 0\.", first.inner_text())


def test_a_winner_that_is_a_warm_start_is_named_so_everywhere(visit, studies):
    page, record = visit(studies("warm")), load(studies("warm"))
    best, answer = record.summary["best_trial"], page.inner_text(".answer")
    assert page.inner_text(".answer h2") == f"Winner: trial {best}, the cross-entropy model of its warm start"
    assert f"The kept model is that of trial {best}, trained by cross-entropy in its warm start" in answer
    assert "ended near chance" in answer
    rows = [row.split("\t") for row in page.locator(".answer tbody tr").all_inner_texts()]
    values = record.trials.groupby("method").own_value.max().to_dict() | {
        "cross-entropy warm start": record.summary["val"]
    }
    assert {row[0]: float(row[2]) for row in rows} == pytest.approx(values, abs=1e-4)

    marks = page.locator(".plot").first.evaluate("plot => plot.data.map(t => [t.marker.symbol, t.name, t.x[0]])")
    steps = record.steps[record.steps.trial == best]
    assert ["star", "cross-entropy warm start", steps.samples[steps.value.idxmax()]] in marks
    assert ["diamond-open", "sox", steps.samples[steps.stage < 0].max()] in marks
    assert "sox\tno" in page.locator(".table", has_text="Cost to reach").inner_text()


def test_beta_and_a_trackers_error_are_drawn_only_for_a_method_that_has_them(visit, studies):
    rates = visit(studies("warm")).locator("section", has_text="Rates over time")
    for method, more in (("bsgd", []), ("sox", ["beta (β)", "tracker's error"]), ("bsgd", [])):
        rates.get_by_role("button", name=f"{method}, trial").last.click()
        expect(rates.locator("figcaption")).to_have_text(["lr (η)", "alpha (α)", *more])
        expect(rates.locator(".plot").last.locator(".point").first).to_be_attached()


def test_ticks_are_sparse_again_after_a_reset_and_the_theme_follows_the_reader(visit, studies):
    page = visit(studies("plain"))
    assert re.fullmatch(r"\d+%, from 16 of 16", page.locator(".bartext", has_text="16 of").first.text_content())
    plot = page.locator("figure", has_text="stagewise rule").locator(".plot")
    plot.evaluate("plot => Plotly.relayout(plot, {'xaxis.range[0]': -1.95, 'xaxis.range[1]': -1.75})")
    plot.evaluate("plot => Plotly.relayout(plot, {'xaxis.range': [-3.1, -0.9]})")
    expect(plot.locator(".xtick")).to_have_text(["0.001", "0.003", "0.01", "0.03", "0.1"])
    page.emulate_media(color_scheme="dark")
    expect(page.locator(".card").first).to_have_css("background-color", "rgb(28, 34, 44)")
    expect(plot.locator(".main-svg").first).to_have_css("background-color", "rgb(28, 34, 44)")
