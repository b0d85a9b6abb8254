// Passes on what people did, with the page in place of its URL. A row that is not emitted is dropped, and one that
// throws is rejected.
function transform(row, emit) {
  if (row.kind === "heartbeat" || /bot/i.test(row.agent)) return;
  const match = /^https?:\/\/[^/]+([^?#]*)/.exec(row.url);
  if (!match) throw new Error(`cannot find a page in "${row.url}"`);
  emit({ id: row.id, visitor: row.visitor, kind: row.kind, page: match[1], at: row.at });
}
