import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_pipeline_in_the_readme_runs_as_written(project, app, warehouse):
    section = (ROOT / "README.md").read_text().partition("## A pipeline")[2].partition("\n## ")[0]
    for path, text in re.findall(r"```(?:yaml|sql)\n(?:#|--) (\S+)\n(.*?)```", section, re.DOTALL):
        project.write(path, text)
    app.run("""
        create table orders (id int primary key, customer_id int, total_amount numeric(12,2), updated_at timestamptz);
        insert into orders values (1, 7, 1.25, now()), (2, 7, 2.75, now())
    """)
    for line in re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1].splitlines():
        done = project.command(*shlex.split(line, comments=True), APP_URL=app.url, WAREHOUSE_URL=warehouse.url)
        assert done.returncode == 0, done.stdout + done.stderr
    assert warehouse.rows("table analytics.revenue") == [(7, 4)]


def test_every_link_in_the_manual_leads_somewhere():
    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor and target.exists() else []
            anchors = ["", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)]
            if not target.exists() or anchor not in anchors:
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
