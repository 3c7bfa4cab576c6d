from mantrix_assets.connectors.http import pacing
from mantrix_assets.project.project import Project
from mantrix_assets.sync.news import stream_with_news
from mantrix_assets_tests.services.fake import TOKEN, FakeClock
from mantrix_assets_tests.services.stripe import FakeStripe


def news(files):
    project = Project(files.folder)
    return stream_with_news(project, project.pipeline("shop"))


def test_postgres_has_news_after_an_edit_or_a_delete_that_the_cursor_misses(shop, app):
    app.run("create table orders (id int primary key, amount int); insert into orders values (1, 10), (2, 20)")
    shop.simple({"public.orders": {"sync": "incremental", "cursor": "id"}}, {})
    shop.run()
    for change in ("update orders set amount = 11 where id = 1", "delete from orders where id = 1"):
        assert news(shop) is None
        app.run(change)
        assert news(shop) == "public.orders"
        shop.run()


def test_rows_that_a_service_sends_again_are_no_news(project, monkeypatch):
    monkeypatch.setattr(pacing, "clock", clock := FakeClock())
    with FakeStripe(clock) as stripe:
        project.connect("app", "stripe", token=TOKEN, base_url=stripe.url)
        streams = {"stripe.invoices": {"sync": "incremental"}}
        project.pipeline("shop", {"source": {"connection": "app", "streams": streams}})
        invoice = stripe.add("invoice", "invoice.created", status="draft")
        project.run()
        assert project.run().streams[0].rows_read == 1 and news(project) is None
        stripe.update(invoice, "invoice.paid", status="paid")
        assert news(project) == "stripe.invoices"
