"""A LangChain retriever over `hopgraph serve`: python examples/langchain_retriever.py URL QUESTION."""

import os
import sys

import httpx
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever


class HopgraphRetriever(BaseRetriever):
    url: str = "http://127.0.0.1:8000"
    k: int = 5

    def _get_relevant_documents(self, query: str) -> list[Document]:
        headers = {"Authorization": f"Bearer {token}"} if (token := os.getenv("HOPGRAPH_TOKEN")) else {}
        response = httpx.post(f"{self.url}/retrieve", json={"question": query, "k": self.k}, headers=headers)
        return [Document(item.pop("text"), metadata=item) for item in response.raise_for_status().json()["results"]]


if __name__ == "__main__":
    for document in HopgraphRetriever(url=sys.argv[1]).invoke(sys.argv[2]):
        print(f"{document.page_content} ({document.metadata['file']})")
