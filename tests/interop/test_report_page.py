import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from profiler.reports.builder import MIB, SECOND, Builder

import mxstore as mxs
from mxstore.profiler.recording import Growth, Refusal, Route, TransferRow
from mxstore.profiler.reports.html import notebook_frame, page

READY = "body[data-ready=true]"
CHARTS = ("timeline", "flame", "pool", "transfers", "streams")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens HTML with the network off. Any request or error fails the test."""
    path = tmp_path / "page.html"
    context = browser.new_context(offline=True, viewport={"width": 1240, "height": 900})
    tab = context.new_page()
    requests, errors = [], []
    context.on("request", lambda request: requests.append(request.url))
    tab.on("pageerror", errors.append)
    tab.on("console", lambda message: message.type == "error" and errors.append(message.text))

    def visit(html, wait=True):
        path.write_text(html, "utf-8")
        tab.goto(path.as_uri())
        if wait:
            tab.wait_for_selector(READY)
        return tab

    yield visit
    context.close()
    assert requests == [path.as_uri()]
    assert errors == []


def everything(source="x = f()", filename="/app/train.py", device="interpreter:0", **process):
    job = Builder(("host", device), command=source, **process)
    stack = job.stack(4, source, filename, function=source)
    churner = job.stack(10, "y = x * 2")
    job.allocate(stack, peak=40 * MIB, live=40 * MIB)
    job.allocate(churner, peak=900, freed=2048 * MIB)
    job.allocate(stack, peak=MIB, live=MIB, device=1)
    job.timeline({stack: [step * MIB for step in range(1, 41)], churner: [900] * 40})
    job.timeline({stack: [MIB] * 2}, device=1)
    job.pool([("block", 40 * MIB), ("cached", MIB)], site=job.stacks[stack].site)
    job.growth.append(Growth(stack, 60 * MIB))
    job.refusals.append(Refusal(1, stack, 1, MIB, SECOND, MIB))
    job.transfers.append(TransferRow(stack, "host", device, MIB, 5 * SECOND, 1000, 7))
    job.routes.append(Route(stack, "host", device, 1, MIB, 1000))
    job.stream(f"stream 1 of {device}", stack, [(source, 1, 2)])
    return job.build()


def hover_text(tab, chart):
    box = tab.locator(f"#{chart} .chart")
    box.scroll_into_view_if_needed()
    target = box.locator(".slice", has_text=":4") if chart == "flame" else box
    if chart in ("transfers", "streams"):
        target = box.locator(".point").first
    target.hover(force=True, position={"x": 200, "y": 10} if chart == "pool" else None)
    layer = box.locator(".hoverlayer")
    expect(layer).not_to_be_empty()
    return layer.text_content()


def test_a_real_profile_is_drawn(visit):
    with mxs.profile() as profile:
        weights = np.ones(8 * MIB, np.uint8)
        mxs.transfer(weights[:MIB], "interpreter").to("host")
    tab = visit(page([profile.recording]))
    assert tab.locator("#timeline .js-fill").count() >= 1
    expect(tab.locator("#timeline .annotation-text")).to_have_text("peak 9.0 MiB")
    expect(tab.locator("#flame")).to_contain_text("weights = np.ones(")
    assert tab.locator("#pool .point").count() >= 1
    assert tab.locator("#transfers .scatterlayer .point").count() == 2


def test_each_stream_has_a_lane_with_its_tasks_to_scale(visit):
    job = Builder(("host", "interpreter:0"))
    job.stream("upload", job.stack(1), [("", 1, 4)], dropped=5)
    job.stream("compute", job.stack(2), [("matmul", 5, 2)])
    tab = visit(page([job.build()]))
    copy, launch = (bar.bounding_box() for bar in tab.locator("#streams .point").all())
    assert copy["width"] == pytest.approx(2 * launch["width"], abs=8)
    assert copy["x"] + copy["width"] == pytest.approx(launch["x"], abs=8)
    assert copy["y"] + copy["height"] < launch["y"]
    expect(tab.locator("#streams .legend")).to_have_text("host → interpreter:0matmul")
    expect(tab.locator("#streams .caption")).to_contain_text("The longest 2 of 7 tasks")


def test_the_table_sorts_by_value_and_not_by_text(visit):
    tab = visit(page([everything()]))

    def column(position):
        return tab.locator(f"#sites td:nth-child({position})").all_text_contents()

    assert column(3) == ["40.0 MiB", "1.0 MiB", "900 B"]
    tab.click("#sites th:has-text('Churn') button")
    assert column(5) == ["2.0 GiB", "0 B", "0 B"]
    tab.click("#sites th:has-text('Churn') button")
    assert column(5) == ["0 B", "0 B", "2.0 GiB"]
    tab.click("#sites th:has-text('Line') button")
    assert tab.locator("#sites .location").all_text_contents()[-1] == "train.py:10"


def test_processes_and_devices_can_be_chosen(visit):
    tab = visit(page([everything(), everything("z = g()", pid=200)]))
    expect(tab.locator("#flame")).to_contain_text("x = f()")
    tab.click("#processes button:text('200')")
    expect(tab.locator("#flame")).to_contain_text("z = g()")
    tab.click("#devices button:has-text('interpreter:0')")
    expect(tab.locator("#timeline .annotation-text")).to_have_text("peak 1.0 MiB")


def test_a_click_zooms_the_flame_graph_in_and_out(visit):
    tab = visit(page([everything()]))
    slices = tab.locator("#flame .slice")
    for expected in (1, 3):
        slices.filter(has_text="x = f()").click(force=True)
        expect(slices).to_have_count(expected)
        tab.wait_for_timeout(400)  # Or plotly takes the next for a double click.


def test_hostile_text_stays_text(visit):
    source = "</script><!--<img src=x onerror=window.hit=1><a href='x'>a</a> &lt; %{y} $data"
    name = "<i>%{x}&amp;\udcff.py"
    tab = visit(page([everything(source, f"/app/{name}", device="<u>npu")]))
    location = r"<i>%{x}&amp;\udcff.py:4"
    for part in ("#sites", "#flame", "#refusals", "#growth", "#findings", "#timeline .legend"):
        assert location in tab.text_content(part)
        assert source in tab.text_content(part)
    assert tab.text_content("#command") == source
    assert "host → <u>npu" in tab.text_content("#transfers .chart")
    assert "stream 1 of <u>npu" in tab.text_content("#streams .chart")
    for chart in CHARTS:
        text = hover_text(tab, chart)
        assert location in text
        assert chart == "timeline" or source in text
    assert tab.locator("main :is(img, a, i, u, script)").count() == 0
    assert tab.evaluate("window.hit") is None


def test_the_notebook_frame_holds_the_same_page(visit):
    source = "x = f('a', \"b\") &amp; '></iframe>"
    tab = visit(f"<meta charset=utf-8>{notebook_frame([everything(source)])}", wait=False)
    frame = tab.frame_locator("iframe")
    frame.locator(READY).wait_for()
    expect(frame.locator("#flame")).to_contain_text(source)


def test_an_empty_profile_says_so(visit):
    tab = visit(page([Builder().build()]))
    expect(tab.locator("#notices")).to_contain_text("This profile is empty")
    assert tab.locator("section:visible").count() == 0


def largest(pid):
    job = Builder(("host", "interpreter:0"), pid=pid)
    for line in range(1, 5001):
        parent = line - 1 if line % 40 else 0
        stack = job.stack(line, "value = compute(value) " * 8, f"/app/m{pid}.py", parent=parent)
        job.allocate(stack, peak=MIB + line, live=line, freed=line * MIB, device=line % 2)
        if line <= 4096:
            nbytes, start = 8 << line % 23, line * SECOND // 410
            job.transfers.append(TransferRow(stack, "host", "interpreter:0", nbytes, start, 999, 7))
            job.routes.append(Route(stack, "host", "interpreter:0", 1, line, 999))
    for lane in range(4):
        job.stream(f"stream {lane}", 1, [("", step / 103, 0.005) for step in range(1024)])
    for device in (0, 1):
        series = {stack: [step % (stack + 7) * MIB for step in range(1024)] for stack in range(16)}
        job.timeline(series, device)
        for moment in ("peak", "end"):
            job.pool([("block", MIB), ("cached", MIB // 2)] * 2048, device, moment, site=1)
    return job.build()


def test_the_largest_job_fits_in_ten_megabytes_and_says_what_it_left_out(visit):
    html = page([largest(pid) for pid in range(1, 9)])
    assert len(html.encode()) < 10_000_000
    tab = visit(html)
    for chart in CHARTS:
        expect(tab.locator(f"#{chart} .main-svg").first).to_be_visible()
    expect(tab.locator("#no-charts")).to_be_hidden()
    tab.click("#processes button:text-is('8')")
    expect(tab.locator("#no-charts")).to_be_visible()
