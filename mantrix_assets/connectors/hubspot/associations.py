"""The links between records. Changing one moves no timestamp, so they are always read in full."""

from collections.abc import Iterator, Sequence
from functools import partial

from mantrix_assets.connectors.http.client import segment
from mantrix_assets.connectors.http.columns import INTEGER, TEXT, Record, fields
from mantrix_assets.connectors.http.source import HttpReader, Items, paged_layout
from mantrix_assets.connectors.hubspot.client import API_VERSION, HubSpotClient, ObjectType, after, id_batches
from mantrix_assets.connectors.source import Stream
from mantrix_assets.errors import MantrixError

ATTRIBUTES = (
    *fields(TEXT, "from_type from_id to_type to_id category"),
    *fields(INTEGER, "type_id"),
    *fields(TEXT, "label"),
)
NO_LINKS = "crm.associations.NO_ASSOCIATIONS_FOUND"


class AssociationReader(HttpReader[HubSpotClient]):
    def __init__(self, client: HubSpotClient, stream: Stream, types: Sequence[ObjectType]) -> None:
        self._types = types
        layout = paged_layout("from_type", "from_id", "to_type", "to_id", "category", "type_id")
        super().__init__(client, stream, ATTRIBUTES, layout)

    def records(self, since: str | None) -> Items:
        for source in self._types:
            targets = [kind for kind in self._types if {kind.name, kind.id} & set(source.links.split())]
            if not targets:
                continue
            with self.client.naming(self.stream.name, _scope(source)):
                batches = id_batches(self.client.stubs(source), min(self.stream.limit or 1000, 1000))
                work = ((target, ids) for ids in batches for target in targets)
                for links in self.client.each(partial(self._links, source), work):
                    yield from links

    def _links(self, source: ObjectType, work: tuple[ObjectType, list[str]]) -> list[Record]:
        target, ids = work
        path = f"/crm/associations/{API_VERSION}/{segment(source.id)}/{segment(target.id)}"
        links: list[Record] = []
        inputs = [{"id": id} for id in ids]
        while inputs:
            with self.client.naming(self.stream.name, _scope(target)):
                results, _ = self.client.batch(path, {"inputs": inputs}, NO_LINKS)
            links += (link for result in results for link in _rows(source, target, result))
            # Each record's links are paged on their own.
            more = [{"id": row["from"]["id"], "after": after(row)} for row in results if after(row)]
            if more == inputs:
                raise MantrixError("HubSpot sent the same page of links twice, so the listing cannot finish.")
            inputs = more
        return links


def _rows(source: ObjectType, target: ObjectType, result: Record) -> Iterator[Record]:
    for other in result["to"]:
        for link in other["associationTypes"]:
            yield {
                "from_type": source.name,
                "from_id": result["from"]["id"],
                "to_type": target.name,
                "to_id": other["toObjectId"],
                "category": link["category"],
                "type_id": link["typeId"],
                "label": link.get("label"),
            }


def _scope(kind: ObjectType) -> str:
    return f"{kind.scope}, or the stream needs `options: {{objects: [...]}}` without {kind.name}"
