"""Varied texts, and tiny tokenizers that between them use every part of a tokenizer.json."""

# ruff: noqa: RUF001

from __future__ import annotations

import base64
import io
import json
import random
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

SAMPLES = [
    "",
    " ",
    "The cat sat on the mat, and the other cat isn't there. WE'LL SEE; they're 12345 km away!",
    "  two  spaces,\ta tab\r\nand lines\n\n\n  end  \n",
    "def f(x_1):\n    return {'a': [3.14, -2e10]}  # TODO: camelCase/HTTPServer\n",
    "Ça déplaît à l'Œuvre: Straße, İstanbul, ǅ, ΟΔΥΣΣΕΥΣ, Привет!",
    "e\u0301 a\u0328\u0301\u0323 \u0301x ﬁn ① ½ ㎒ Ｆｕｌｌ ｶﾞ \u1112\u1161\u11ab 가\u11a7 \u212b",
    "你好，世界。こんにちは カタカナ 한국어 𠮷",
    "مرحبا بالعالم ٣٤ שָׁלוֹם नमस्ते क्षि ๑๒ สวัสดี",
    "🙂 👩\u200d👩\u200d👧 🇯🇵 ❤\ufe0f 👍🏽!",
    "\x00\x01\x1b[0m\x7f\x85\xa0\xad\u180e\u200b\u2003\u2028\u3000\ufeff\ufffd\ue000 ▁x▁▁",
    "\u1c89\U00010d50\U00011f50\U0002ebf0 \u32ff\u2e49\u0898 \U0001fae8x",
    "<s>a <mask>\t b</s> [CLS]x [MASK] <|endoftext|><|im_start|> <unk><pad>",
    "Cat cats bobcat cat_ cat, <mask>x<mask> aaaaaaa ......... 1111111 ##ing do not ' s",
    "x" * 101,
]
BLOCKS = [(0, 0x80), (0, 0x250), (0x300, 0x700), (0x900, 0x1200), (0x1E00, 0x3400), (0x4E00, 0x5000), (0xAC00, 0xD7A4)]
BLOCKS += [(0xF900, 0x10000), (0x10000, 0x12000), (0x1D000, 0x1FC00), (0x20000, 0x34000)]


def texts(count: int) -> list[str]:
    """The samples, and then mixtures of their pieces, of the manual's lines and of random characters."""
    draw = random.Random(1)
    pages = sorted((Path(__file__).parents[2] / "docs").glob("*.md"))
    sources = [SAMPLES, [line for page in pages for line in page.read_text().splitlines(keepends=True)]]

    def piece() -> str:
        if draw.random() < 0.3:
            block = draw.choice(BLOCKS)
            return "".join(chr(draw.randrange(*block)) for _ in range(draw.randint(1, 6)))
        source = draw.choice(draw.choice(sources))
        start = draw.randint(0, len(source))
        return source[start : start + draw.randint(1, 30)]

    return SAMPLES + ["".join(piece() for _ in range(draw.randint(1, 8))) for _ in range(count - len(SAMPLES))]


def results(tokenizer: Tokenizer, text: str, other: str) -> list[Any]:
    """What spec/support/tokenizers.lua also works out."""
    ids, pair = tokenizer.encode(text).ids, tokenizer.encode(text, other)
    decoded = [tokenizer.decode(ids, skip_special_tokens=skips) if ids else "" for skips in (False, True)]
    return [ids, tokenizer.encode(text, add_special_tokens=False).ids, pair.ids, pair.type_ids, *decoded]


def step(name: str, **settings: object) -> dict[str, Any]:
    return {"type": name, **settings}


def byte_level(adds_space: bool = False, uses_regex: bool = True) -> dict[str, Any]:
    return step("ByteLevel", add_prefix_space=adds_space, trim_offsets=True, use_regex=uses_regex)


def split(regex: str, behavior: str = "Isolated", invert: bool = False) -> dict[str, Any]:
    return step("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def replace(text: str, content: str, kind: str = "String") -> dict[str, Any]:
    return step("Replace", pattern={kind: text}, content=content)


def metaspace(scheme: str, splits: bool) -> dict[str, Any]:
    return step("Metaspace", replacement="▁", prepend_scheme=scheme, split=splits)


def normalizer(*steps: dict[str, Any]) -> dict[str, Any]:
    return {"normalizer": step("Sequence", normalizers=steps)}


def pre_tokenizer(*steps: dict[str, Any]) -> dict[str, Any]:
    return {"pre_tokenizer": step("Sequence", pretokenizers=steps)}


def decoder(*steps: dict[str, Any]) -> dict[str, Any]:
    return {"decoder": step("Sequence", decoders=steps)}


def added(*tokens: str) -> dict[str, Any]:
    """Each is a content and its flags, with bars between."""
    flags = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    parts = [token.split(" | ") for token in tokens]
    return {"added_tokens": [{"id": 0, "content": p[0], **{flag: flag in p[1:] for flag in flags}} for p in parts]}


def template(single: str, pair: str) -> dict[str, Any]:
    def parts(words: str) -> list[dict[str, Any]]:
        pieces = [(word.partition(":")[0], int(word.partition(":")[2] or 0)) for word in words.split()]
        return [{"Sequence" if name in "AB" else "SpecialToken": {"id": name, "type_id": n}} for name, n in pieces]

    ids = {"go": [1], "end": [2], "two": [7, 9]}
    tokens = {name: {"id": name, "ids": some, "tokens": [name] * len(some)} for name, some in ids.items()}
    return step("TemplateProcessing", single=parts(single), pair=parts(pair), special_tokens=tokens)


def truncation(length: int, direction: str) -> dict[str, Any]:
    return {"truncation": {"max_length": length, "direction": direction, "strategy": "LongestFirst", "stride": 0}}


def padding(strategy: object, direction: str, multiple: int) -> dict[str, Any]:
    token = {"pad_id": 3, "pad_type_id": 2, "pad_token": "<pad>"}
    return {"padding": {"strategy": strategy, "direction": direction, "pad_to_multiple_of": multiple, **token}}


def charsmap() -> str:
    """SentencePiece's compiled form of a few rules, some of which start alike."""
    rules = ["9\t20", "A\t20", "1\t", "FB01\t66 69", "65 301\tE9", "61 328\t105", "61 328 301\t78", "FF76 FF9E\t30AC"]
    rules += ["FF76\t30AB", "2460\t31", "3000\t20", "200D\t20", "D\t20"]
    model = io.BytesIO()
    with tempfile.NamedTemporaryFile("w") as table:
        print(*rules, sep="\n", file=table, flush=True)
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(SAMPLES[2:5]),
            model_writer=model,
            model_type="char",
            normalization_rule_tsv=table.name,
            minloglevel=2,
        )
    return base64.b64encode(ModelProto.FromString(model.getvalue()).normalizer_spec.precompiled_charsmap).decode()


def train(model: models.Model, trainer: type, splitter: object, size: int, **settings: object) -> dict[str, Any]:
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = splitter
    special = ["<unk>", "<s>", "</s>", "<pad>"]
    corpus = SAMPLES[2:6] * 3 + [SAMPLES[7], SAMPLES[13]]
    tokenizer.train_from_iterator(
        corpus, trainer(vocab_size=size, special_tokens=special, show_progress=False, **settings)
    )
    return json.loads(tokenizer.to_str())


def bases() -> dict[str, dict[str, Any]]:
    words, marks = pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Metaspace()
    affixes = {"continuing_subword_prefix": "@@", "end_of_word_suffix": "</w>"}
    alphabet, splitter = pre_tokenizers.ByteLevel.alphabet(), pre_tokenizers.ByteLevel(add_prefix_space=False)
    files = {
        "bytes": train(models.BPE(), trainers.BpeTrainer, splitter, 480, initial_alphabet=alphabet),
        "marks": train(models.BPE(unk_token="<unk>"), trainers.BpeTrainer, marks, 260),
        "affixes": train(models.BPE(unk_token="<unk>"), trainers.BpeTrainer, words, 300, **affixes),
        "pieces": train(models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer, words, 260),
        "unigram": train(models.Unigram(), trainers.UnigramTrainer, marks, 220, unk_token="<unk>"),
        "words": train(models.WordLevel(unk_token="<unk>"), trainers.WordLevelTrainer, words, 60),
    }
    files["bytes"]["decoder"] = byte_level()
    for byte in range(256):
        files["marks"]["model"]["vocab"][f"<0x{byte:02X}>"] = len(files["marks"]["model"]["vocab"])
        files["unigram"]["model"]["vocab"].append([f"<0x{byte:02X}>", -20.0])
    return files


CONTRACTION, LEAD, BLANKS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
QWEN2 = CONTRACTION + "|" + LEAD + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + BLANKS
LLAMA3 = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
TEKKEN = f"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|" + r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + BLANKS
PATTERNS = [
    r" ?[^(\s|[.,!?…。，、।۔،])]+",
    r"\b\w{,3}\B|\d+",
    r"[^\S\n]+|[\W\d]{2}",
    r"^.|$|\p{Han}+|\P{^S}",
    r"a*|[--/\]^]",
]


def variants() -> dict[str, tuple[str, dict[str, Any]]]:
    """By name: a base, and the sections that replace its own. Those of `model` are laid over the base's."""
    raw, opened = byte_level(uses_regex=False), {"post_processor": template("go A", "go A go:1 B:1")}
    spaced = byte_level(adds_space=True, uses_regex=False)  # Which shows where each word starts.
    closed = {"post_processor": step("Sequence", processors=[raw, template("go A two", "go A end B:1 two:1")])}
    whole, ends = {"model": {"ignore_merges": True}}, {"cls": ["<s>", 1], "sep": ["</s>", 2]}
    falls_back = {"model": {"byte_fallback": True, "fuse_unk": True}, **opened}
    falls_back |= decoder(
        replace("▁", " "), step("ByteFallback"), step("Fuse"), step("Strip", content=" ", start=1, stop=0)
    )
    llama2 = {**falls_back, **normalizer(step("Prepend", prepend="▁"), replace(" ", "▁")), "pre_tokenizer": None}
    bert = step("BertNormalizer", clean_text=True, handle_chinese_chars=True, strip_accents=None, lowercase=True)
    pieces = {"decoder": step("WordPiece", prefix="##", cleanup=True), "post_processor": step("BertProcessing", **ends)}
    strip, marks = step("Strip", strip_left=True, strip_right=True), {"decoder": metaspace("always", True)}
    compiled = normalizer(step("Precompiled", precompiled_charsmap=charsmap()), replace(" {2,}", " ", "Regex"))
    on_bytes = {
        "GPT-2": {},
        "RoBERTa": {"post_processor": byte_level() | step("RobertaProcessing", **ends), **added("<mask> | lstrip")},
        "SmolLM": pre_tokenizer(step("Digits", individual_digits=True), byte_level()),
        "Llama 3": pre_tokenizer(split(LLAMA3), raw) | whole | opened,
        "Qwen2": pre_tokenizer(split(QWEN2), raw) | normalizer(step("NFC")),
        "Tekken": pre_tokenizer(split(TEKKEN), raw) | whole | opened,
        "ignored merges": {"model": {"ignore_merges": True, "merges": []}},
        "a prefix space": {"pre_tokenizer": byte_level(adds_space=True)},
        "a byte-level normalizer": normalizer(step("ByteLevel")) | pre_tokenizer(step("FixedLength", length=7)),
        "added tokens": added(
            "<mask> | lstrip | special", "<s> | rstrip", "cat | single_word", "<m", ">x | normalized"
        ),
        "normalized tokens": added("CAT | normalized", "<S> | normalized | rstrip") | normalizer(step("Lowercase")),
        "NFD": normalizer(step("NFD"), strip),
        "NFKC": normalizer(step("Nmt"), step("NFKC")),
        "NFKD": normalizer(step("NFKD"), step("StripAccents")),
        "BERT's normalizer": normalizer(bert),
        "words": pre_tokenizer(step("Whitespace"), step("Digits", individual_digits=False), spaced),
        "punctuation": pre_tokenizer(step("CharDelimiterSplit", delimiter="a"), step("Punctuation"), spaced),
        "truncation": truncation(12, "Right") | closed | padding({"Fixed": 13}, "Right", 3),
        "truncation on the left": truncation(9, "Left") | opened | padding("BatchLongest", "Left", 4),
    }
    for behavior in ["Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"]:
        for invert in (False, True):
            on_bytes[f"{behavior}, inverted" if invert else behavior] = pre_tokenizer(
                split(r"[\sat]", behavior, invert), spaced
            )
    on_bytes |= {f"the pattern {regex}": pre_tokenizer(split(regex), spaced) for regex in PATTERNS}
    return {name: ("bytes", edit) for name, edit in on_bytes.items()} | {
        "Llama 2": ("marks", llama2),
        "Mistral": ("marks", falls_back | {"pre_tokenizer": metaspace("first", False)}),
        "a mark after blanks": ("marks", pre_tokenizer(step("WhitespaceSplit"), metaspace("first", True)) | marks),
        "a mark after stripping": ("marks", normalizer(strip) | {"pre_tokenizer": metaspace("first", True)}),
        "no first mark": ("marks", {"pre_tokenizer": metaspace("never", True), "decoder": metaspace("never", True)}),
        "fused unknowns": ("marks", {"model": {"fuse_unk": True}, **marks}),
        "no unknown token": ("marks", {"model": {"unk_token": None}, **marks}),
        "affixes": ("affixes", decoder(replace("@@", ""), step("BPEDecoder", suffix="</w>"))),
        "BERT": ("pieces", pieces | normalizer(bert)),
        "cased BERT": ("pieces", pieces | normalizer(bert | {"lowercase": False})),
        "T5": ("unigram", compiled | marks | pre_tokenizer(step("WhitespaceSplit"), metaspace("always", True))),
        "XLM-RoBERTa": ("unigram", compiled | marks | closed),
        "Unigram with bytes": ("unigram", falls_back | {"model": {"byte_fallback": True}}),
        "WordLevel": ("words", {}),
        "CTC": ("words", {"decoder": step("CTC", pad_token="<unk>", word_delimiter_token=",", cleanup=True)}),
    }


def combine(base: dict[str, Any], edit: dict[str, Any]) -> str:
    return json.dumps(base | edit | {"model": base["model"] | edit.get("model", {})})
