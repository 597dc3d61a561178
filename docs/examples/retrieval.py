"""Evaluate code search: find a standard library function from the first line of its docstring.

This downloads a sentence embedding model of 90 MB from the Hugging Face Hub, and compares it with TF-IDF.
"""

import ast
import calendar
import inspect
import shutil

import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from transformers import AutoModel, AutoTokenizer

import xpmetrics as xpm

MODEL_NAME = "sentence-transformers/all-MiniLM-L6-v2"

queries, documents = [], []
for module in (calendar, shutil):
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.FunctionDef) and (docstring := ast.get_docstring(node)):
            queries.append(docstring.splitlines()[0])
            node.body = node.body[1:]  # The document must not contain its query.
            documents.append(ast.unparse(node).replace("_", " "))

tokenizer, model = AutoTokenizer.from_pretrained(MODEL_NAME), AutoModel.from_pretrained(MODEL_NAME).eval()


@torch.inference_mode()
def embed_texts(texts):
    tokens = tokenizer(texts, padding=True, truncation=True, max_length=48, return_tensors="pt")
    token_sums = (model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1)
    return torch.nn.functional.normalize(token_sums)


scores = embed_texts(queries) @ embed_texts(documents).T
relevant_document = torch.arange(len(queries))

ranking = xpm.RankingCounts(max_k=10, groups="per_row")
for batch in relevant_document.split(32):
    ranking.update(relevant_document[batch], scores=scores[batch])
print(ranking.scalars(["recall@10", "mrr@10", "ndcg@10"]))
print("Top-1 accuracy:", float(ranking.hit_rate(1)))
print("NDCG@10 over queries:", xpm.bootstrap(ranking, "ndcg@10", rng=0))

# TF-IDF scores most documents 0. Those ties get their expected value, whatever the order of the documents.
vectorizer = TfidfVectorizer().fit(documents)
keyword_scores = (vectorizer.transform(queries) @ vectorizer.transform(documents).T).toarray()
gain = xpm.compare(relevant_document, scores, keyword_scores, "ndcg@10", counts=xpm.RankingCounts(), rng=0)
print("Gain over TF-IDF:", gain)
