"""A CSV file is read as its writer meant it, or the source names the key that settles it."""

import pytest

from lab.project import Copying


@pytest.fixture
def copy(fanfold, tmp_path):
    def job(text, name="data.csv", **keys):
        (tmp_path / name).write_text(text)
        job = Copying(fanfold, tmp_path, type="file", path=name, **keys)
        job.top["incremental"] = False
        return job

    return job


def values(job):
    job.run()
    return [tuple(row.values()) for row in job.read()]


def refusal(job):
    ended = job.run(status=None)
    assert ended.status != 0 and job.read() == []
    return " ".join((ended.stdout + ended.stderr).split())


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("team,0,1\nHawks,0.51,0.52\n", [("Hawks", 0.51, 0.52)]),
        ("region,2019-01-01,2019-02-01\nnorth,1,2\nsouth,3,4\n", [("north", 1, 2), ("south", 3, 4)]),
    ],
)
def test_labels_that_are_numbers_or_dates_never_load_as_a_row(copy, text, rows):
    assert "`header" in refusal(copy(text))
    assert values(copy(text, header=True)) == rows


def test_a_header_with_one_empty_name_keeps_the_first_row(copy):
    assert values(copy("name,\nAnn,x\nBo,z\n")) == [("Ann", "x"), ("Bo", "z")]


def test_lines_above_the_header_are_counted(copy):
    ended = copy("Sales report\n\nid,name\n1,Ann\n2,Bo\n").run()
    assert '"skipped_lines":2' in ended.stdout.replace(" ", "")


def test_one_list_among_integers_is_text(copy):
    assert values(copy('id,codes\n1,2\n2,0\n3,"2,2"\n')) == [(1, "2"), (2, "0"), (3, "2,2")]


def test_two_stray_quotes_never_swallow_the_rows_between_them(copy):
    names = [{100: '"Big fern', 900: 'disk 5"'}.get(n, f"item {n}") for n in range(1000)]
    text = "id\tname\n" + "".join(f"{n}\t{name}\n" for n, name in enumerate(names))
    assert "`quote" in refusal(copy(text, "data.tsv"))
    assert values(copy(text, "data.tsv", quote="")) == list(enumerate(names))


def test_a_quoted_cell_past_the_record_limit_is_refused_and_its_lines_are_no_rows(copy):
    cell = f"7,{'x' * 1000}\n" * 20_000
    assert "16 MiB" in refusal(copy(f'id,note\n1,a\n2,"{cell}"\n3,b\n', schema="id bigint, note text"))


def test_a_space_after_a_trailing_separator_is_no_field(copy):
    assert values(copy("a,b,\n1,2, \n3,4,\n")) == [(1, 2), (3, 4)]


@pytest.mark.parametrize("count", [3, 12_000])
def test_a_row_of_totals_is_rejected_in_a_file_of_any_size(copy, count):
    rows = [(f"{n:0100}x", n) for n in range(1, count + 1)]
    text = "name,amount\n" + "".join(f"{name},{n}\n" for name, n in [*rows, ("Total", count * (count + 1) // 2)])
    job = copy(text, schema="name text, amount bigint")
    assert values(job) == rows
    assert [(row["line"], row["reason"]) for row in job.read("rejected")] == [(count + 2, "totals_row")]
