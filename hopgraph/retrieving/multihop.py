"""Retrieves the paragraphs of a corpus."""

from graphstore.errors import InputError
from hopgraph.asking.model_source import ModelSource
from hopgraph.retrieving.base import Result, Searcher, Via
from pipelines.multihop.retrieval.retriever import Retriever


class CorpusSearcher(Searcher):
    def __init__(self, source: ModelSource) -> None:
        self._dataset = source.dataset
        with self._dataset.guard_reads():
            retriever = Retriever.from_dataset(self._dataset)
        if retriever is None:
            raise InputError(f"{self._dataset.root} has no corpus to retrieve from; build it with --corpus")
        self._retriever = retriever

    def search(self, question: str, count: int) -> list[Result]:
        self._dataset.require_intact_mappings()
        hits, corpus = self._retriever.retrieve(question, count), self._retriever.corpus
        ids, results = [hit.paragraph_id for hit in hits], list[Result]()
        for hit, (title, text, _), source in zip(
            hits, corpus.get_paragraphs(ids), corpus.get_sources(ids), strict=True
        ):
            result = Result(title=title, text=text, score=hit.score, file=source.file, line=source.line, via=None)
            if hit.via:
                index, start, end, match = hit.via
                earlier = results[index]
                mention = earlier["text"][start:end]
                result["via"] = Via(result=index, title=earlier["title"], text=mention, match=match.name.lower())
            result["headings"] = list(filter(None, source.headings))
            if source.page is not None:
                result["page"] = source.page
            results.append(result)
        return results
