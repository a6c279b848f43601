"""Question answering: its files, metrics and retrieval."""

import json

import pytest
from model_server import ModelServer, build_completion

pytest.importorskip("openai")
pytest.importorskip("scipy")

from tmagent.client import Endpoint
from tmagent.errors import InputError
from tmagent.studies.qa import QuestionAnswering
from tmagent.studies.qa.files import Passage, Question, read_records
from tmagent.studies.qa.metrics import compute_f1, normalize_answer

QUESTIONS = [
    {"question": "what colour is a ripe banana", "golden_answers": ["yellow", "bright yellow"]},
    {"question": "how many legs has a spider", "golden_answers": [8]},
]
PASSAGES = [
    "Banana\nA ripe banana is yellow.",
    "Spider\nA spider has many legs, and 18 eyes in some tales.",
    "Legs\nThere are 8 legs on it.",
    "Rain\nIt falls.",
]


def write_jsonl(path, objects):
    path.write_text("".join(json.dumps(item) + "\n" for item in objects))
    return path


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ModelServer() as server:
        yield server


def test_scores_are_the_best_over_the_golden_answers(server, tmp_path):
    replies = iter(["<think>green?</think> The very bright, Yellow!", " 8."])
    finish_reasons = iter(["stop", "length"])
    server.model = lambda request: (
        200,
        build_completion(request, next(replies), next(finish_reasons), 1024),
    )
    with Endpoint("m", server.url, max_tokens=1024) as endpoint:
        questions = write_jsonl(tmp_path / "q.jsonl", QUESTIONS)
        [row] = QuestionAnswering(questions, endpoint, memory=["direct"]).run()
        with pytest.raises(InputError, match="need passages"):
            QuestionAnswering(questions, endpoint).run()
    # Precision 2/3 and recall 1 make 0.8.
    assert (row.f1, row.exact_match, row.recall, row.cut_off) == (pytest.approx(0.9), 0.5, None, 1)
    assert len(server.requests) == 2 and "response_format" not in server.requests[0]


@pytest.mark.parametrize(
    ("answer", "golden", "score"),
    [
        ("The  Eiffel-Tower.", "eiffeltower", 1),  # punctuation is deleted, and splits nothing
        ("an anthem", "Anthem", 1),
        ("new new york", "New York City", 2 / 3),  # a word counts as often as both have it
        ("1,000 km", "1000", 2 / 3),
        ("1914–18", "1914-18", 0),  # only ASCII punctuation goes
        ("Röntgen", "Rontgen", 0),
        ("", "the", 0),
        ("yes it is", "yes", 0),  # FlashRAG gives no partial credit for yes, no or noanswer
        ("No.", "no way", 0),
        ("noanswer", "noanswer at all", 0),
        ("Yes!", "yes", 1),
    ],
)
def test_f1_equals_flashrags(answer, golden, score):
    assert compute_f1(normalize_answer(answer), normalize_answer(golden)) == pytest.approx(score)


def test_bom_crlf_and_blank_lines_are_accepted(tmp_path):
    path = tmp_path / "c.jsonl"
    path.write_bytes('\ufeff{"id": 7, "contents": "a\u2028b"}\r\n\r\n{"contents": "c"}'.encode())
    assert [(passage.id, passage.contents) for passage in read_records(path, Passage)] == [
        ("7", "a\u2028b"),
        (None, "c"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "no question in it"),
        ('\n{"question": "q", "answer": ["a"]}', r"q.jsonl:2: golden_answers: Field required"),
        ('{"question": "q", "golden_answers": []}', "golden_answers: List should have at least"),
        (json.dumps(QUESTIONS, indent=1), "(?s)q.jsonl:1: Invalid JSON.*each line is one JSON"),
        ('{"question": "", "golden_answers": ["a"]}', "q.jsonl:1: question: String should have"),
        ('{"question": "q", "choices": ["a"], "golden_answers": [1]}', "not an index from 0 to 0"),
        ('{"question": "q", "choices": ["a"], "golden_answers": ["0"]}', "neither an index nor"),
        ("[" * 10_000, "Invalid JSON"),
    ],
)
def test_a_bad_file_is_refused_at_its_line(tmp_path, text, message):
    (tmp_path / "q.jsonl").write_text(text)
    with pytest.raises(InputError, match=message):
        list(read_records(tmp_path / "q.jsonl", Question))


@pytest.fixture
def embedder(tmp_path, monkeypatch):
    """Saves a real sentence-transformers model, which counts some words."""
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers.sentence_transformer.modules import BoW

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def save(*vocabulary, name="words"):
        library.SentenceTransformer(modules=[BoW(list(vocabulary))]).save(str(tmp_path / name))
        return str(tmp_path / name)

    return save


@pytest.mark.slow
def test_cli_scores_all_three_modes(cli, server, embedder, tmp_path):
    def answer_from_passages(request):
        prompt = request["messages"][0]["content"]
        return next((item for item in ("yellow", " 8 ") if item in prompt), "no idea")

    write_jsonl(tmp_path / "q.jsonl", [*QUESTIONS, {"past": "the limit"}])
    write_jsonl(
        tmp_path / "c.jsonl", [{"id": n, "contents": text} for n, text in enumerate(PASSAGES)]
    )
    server.model = answer_from_passages
    result = cli.json(
        *("qa", "q.jsonl", "--corpus", "c.jsonl", "--model", "m", "--base-url", server.url),
        *("--embedder", embedder("banana", "spider", "legs", "rain"), "--limit", 2),
        *("--top-k", 1, "--full-k", 2, "--jobs", 3, "--cache", "r", "--plot", "p.png"),
    )
    rows = [(row["memory"], row["f1"], row["exact_match"], row["recall"]) for row in result["rows"]]
    assert rows[:2] == [("direct", 0, 0, None), ("full", 1, 1, 1)]
    assert rows[2] == ("retrieval", 0.5, 0.5, 0.5)  # 18 does not hold the answer 8
    assert [trial["passages"] for trial in result["trials"][3:]] == [[], ["1", "2"], ["1"]]
    direct, full, retrieval = (row["prompt_tokens"] for row in result["rows"])
    assert direct < retrieval < full and (tmp_path / "p.png").exists()


@pytest.mark.slow
def test_embeddings_are_cached_until_the_model_or_the_passages_change(embedder, monkeypatch):
    from tmagent.studies.qa import retrieval

    monkeypatch.setattr(retrieval, "_BLOCK_SIZE", 3)

    def search_passages(model, texts):
        retriever = retrieval.Retriever(model)
        embedded = []
        encode = retriever._embed_passages
        retriever._embed_passages = lambda texts: embedded.extend(texts) or encode(texts)
        corpus = (Passage(id=str(n), contents=text) for n, text in enumerate(texts))
        [nearest] = retriever.find_nearest(["rain rain legs"], corpus, 2, lambda _: None)
        return [passage.id for passage in nearest], len(embedded)

    model = embedder("banana", "spider", "legs", "rain")
    assert search_passages(model, PASSAGES) == (["3", "2"], 4)
    assert search_passages(model, PASSAGES) == (["3", "2"], 2)  # one of each block, as a check
    assert search_passages(model, [*PASSAGES[:3], "banana"]) == (["2", "1"], 2)
    actual = search_passages(embedder("rain", "legs", "spider", "banana"), PASSAGES)
    assert actual == (["3", "2"], 6)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "nearest"), [("e5-base-v2", "1"), ("other", "0")])
def test_e5_gets_its_prefixes(embedder, name, nearest):
    from tmagent.studies.qa.retrieval import Retriever

    corpus = [Passage(id="0", contents="rain"), Passage(id="1", contents="rain query")]
    retriever = Retriever(embedder("rain", "query", "passage", name=name))
    assert retriever.find_nearest(["rain"], iter(corpus), 1, lambda _: None)[0][0].id == nearest


@pytest.mark.parametrize(
    ("text", "finish_reason", "f1"),
    [
        ("<think>Maybe yellow, or perhaps", "length", 0),
        ("Maybe yellow, or perhaps", "length", 0),
        ("[THINK]Green? No, the other one.[/THINK]Yellow", "stop", 1),
    ],
)
def test_reasoning_earns_no_credit(server, tmp_path, text, finish_reason, f1):
    server.model = lambda request: (200, build_completion(request, text, finish_reason, 1024))
    questions = write_jsonl(tmp_path / "q.jsonl", QUESTIONS[:1])
    with Endpoint("m", server.url) as endpoint:
        [row] = QuestionAnswering(questions, endpoint, memory="direct").run()
    assert row.f1 == f1


def test_multiple_choice_answers_are_indices(tmp_path):
    def choose_last(messages):
        return messages[0]["content"].split("\n")[-2].removeprefix("- ")

    question = {"question": "How many?", "choices": [1, 0, 7], "golden_answers": [2]}
    study = QuestionAnswering(write_jsonl(tmp_path / "q", [question]), choose_last, memory="direct")
    assert (study.run()[0].f1, study.trials[0].answer) == (1, "7")


def test_rows_report_the_passages_that_a_small_corpus_allows(tmp_path, monkeypatch):
    class OrderedRetriever:
        def __init__(self, embedder):
            pass

        def find_nearest(self, questions, corpus, count, on_progress):
            return [list(corpus)[:count]] * len(questions)

    monkeypatch.setattr("tmagent.studies.qa.answers.Retriever", OrderedRetriever)
    corpus = write_jsonl(tmp_path / "c", [{"contents": text} for text in PASSAGES])
    study = QuestionAnswering(write_jsonl(tmp_path / "q", QUESTIONS), lambda _: "8", top_k=3)
    study.retrieve_passages(corpus, "any")
    assert [row.top_k for row in study.run()] == [0, 4, 3]
