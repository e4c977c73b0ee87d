"""`kintune tune --report` from end to end."""

import json
import os
import sqlite3
from contextlib import closing
from html.parser import HTMLParser

import pytest

import small_models

AWKWARD = "</title><script>alert('x')</script> \"&amp;\" é"


class Page(HTMLParser):
    """Checks that elements nest."""

    def __init__(self, path):
        super().__init__()
        self.open, self.tags, self.attributes, self.texts = [], set(), [], []
        self.feed(path.read_text(encoding="utf-8"))
        assert not self.open

    def handle_starttag(self, tag, attributes):
        self.open += [] if tag == "meta" else [tag]
        self.tags.add(tag)
        self.attributes += attributes

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture
def model(tmp_path):
    small_models.dense(tmp_path / "layer.onnx", rows=48)
    return tmp_path / "layer.onnx"


def tune(model, report, *options):
    out = model.with_name("out")
    return ["tune", model, "-o", out, "--threads", 1, "--trials", 4, "--report", report, *options]


def test_the_page_stands_alone_and_keeps_names_as_text(kintune, tmp_path):
    model = tmp_path / os.fsdecode(b"<img src=x>\xff.onnx")
    small_models.dense(model, rows=48, names=(AWKWARD, "y"))
    path = tmp_path / "out" / "report.html"  # in a folder that tuning has yet to make
    assert f"Wrote the report to {path}" in kintune(*tune(model, path)).stdout

    page = Page(path)
    assert {"<img src=x>\ufffd.onnx", f"{AWKWARD} times w", "matmul"} <= set(page.texts)
    assert "svg" in page.tags
    assert not page.tags & {"script", "img", "link", "iframe", "object"}
    assert not {name for name, _ in page.attributes} & {"src", "href"}
    assert not any(word in text for text in page.texts for word in ("url(", "@import"))
    sections = [value for name, value in page.attributes if name == "id"]
    assert sections == ["latency", "budget", "families", "kernels", "predictions"]


def test_the_data_agrees_with_the_database(kintune, model, database):
    path = model.with_name("run.json")
    result = kintune.json(*tune(model, path, "--strategy", "ansor"))
    run = json.loads(path.read_text())
    assert (run["format"], result["report"]) == (1, str(path))
    assert run["result"] == {key: value for key, value in result.items() if key != "seconds"}
    spent = [activity["seconds"] for activity in run["activities"]]
    assert min(spent) >= 0
    assert sum(spent) == pytest.approx(run["seconds"])
    assert run["trials"][-1]["seconds"] <= run["searched_until"] < run["seconds"]

    with closing(sqlite3.connect(database)) as connection:
        sql = "SELECT schedule, outcome, relative FROM records ORDER BY id"
        baseline, *records = connection.execute(sql).fetchall()
    assert [trial["number"] for trial in run["trials"]] == [1, 2, 3, 4]
    assert [trial["outcome"] for trial in run["trials"]] == [record[1] for record in records]
    measured = [trial["measured"] for trial in run["trials"]]
    assert measured == pytest.approx([record[2] for record in records])

    (task,) = run["tasks"]
    winners = [schedule for schedule, outcome, _ in records if outcome == "won"]
    assert [best["schedule"] for best in task["bests"]] == [baseline[0], *winners]
    assert task["analytic"] == baseline[0]
    assert task["leaders"]
    profile = task["profile"]
    assert profile["share_of_limit"] == pytest.approx(profile["limit_ms"] / profile["ms"])


@pytest.mark.parametrize(
    ("report", "status", "message"),
    [
        ("missing/report.html", 1, "cannot write the report missing/report.html: No such file"),
        ("layer.onnx/report.html", 1, "Not a directory"),
        ("folder.html", 1, "Is a directory"),
        ("x" * 300 + ".html", 1, "File name too long"),
        ("link.html", 1, "would overwrite"),
        ("./out/manifest.json", 1, "would overwrite"),
        ("layer.onnx", 2, "ends in .html"),
    ],
)
def test_a_bad_path_is_refused_before_any_work(kintune, model, database, report, status, message):
    model.with_name("folder.html").mkdir()
    model.with_name("link.html").symlink_to(model)
    before = sorted(model.parent.iterdir()), model.read_bytes()
    assert message in kintune(*tune(model, report), status=status, cwd=model.parent).stderr
    assert (sorted(model.parent.iterdir()), model.read_bytes()) == before
    assert not database.exists()


def test_a_full_disk_costs_only_the_report(kintune, model):
    path = model.with_name("full.html")
    path.symlink_to("/dev/full")
    errors = kintune(*tune(model, path, "--time", "1ms"), status=1).stderr
    assert "there is no report" in errors
    assert "No space left" in errors
    kintune("verify", model.with_name("out"))


def test_python_has_the_option(package, model):
    with pytest.raises(package.Error, match="cannot write the report"):
        package.tune(model, model.with_name("out"), report=model.with_name("no") / "report.html")
