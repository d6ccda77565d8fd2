"""Tokenizes texts that have a common prefix, with the token ids of each whole text but without repeating that prefix.

The first text is tokenized whole. Of the others only a window is tokenized, which starts a few words before they
diverge. A word is a piece from the pre-tokenizer: no token spans two, and splitting restarts at each. A window is used
only if it begins with the same tokens as the first text's window. Otherwise its text is tokenized whole.
"""

from os.path import commonprefix

from tokenizers import Encoding, Tokenizer, models

CONTEXT_WORDS = 3
MAX_ADDED_TOKEN_LENGTH = 100  # in characters, for one that is matched after normalization
MAX_CACHED_WINDOWS = 100_000


class PrefixSharingEncoder:
    def __init__(self, tokenizer: Tokenizer) -> None:
        tokenizer.no_padding()  # a saved tokenizer can have both settings from its training run
        tokenizer.no_truncation()
        self.tokenizer = tokenizer
        self.window_ids: dict[tuple[str, bool], list[int]] = {}
        self.normalize_text = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
        added_texts = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
        added_texts += list(map(self.normalize_text, added_texts))
        self.added_prefixes = tuple({text[:stop] for text in added_texts for stop in range(CONTEXT_WORDS, len(text))})
        # BPE without words, as in SentencePiece, can restart at any token that both sides agree on.
        pieces = tokenizer.pre_tokenizer.pre_tokenize_str("a1\n.") if tokenizer.pre_tokenizer else []
        self.is_every_token_a_word = isinstance(tokenizer.model, models.BPE) and len(pieces) <= 1

    def encode_texts(self, texts: list[str], add_special_tokens: bool) -> list[list[int]]:
        encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=add_special_tokens)
        return [encoding.ids for encoding in encodings]

    def encode_groups(self, groups: list[list[str]], add_special_tokens: bool) -> list[list[list[int]]]:
        """Return `encode_texts` of each of `groups`, in which the texts are expected to have a common prefix."""
        first_texts = [texts[0] for texts in groups if texts]
        encodings = iter(self.tokenizer.encode_batch(first_texts, add_special_tokens=add_special_tokens))
        return [self.encode_group(texts, next(encodings), add_special_tokens) if texts else [] for texts in groups]

    def encode_group(self, texts: list[str], first: Encoding, add_special_tokens: bool) -> list[list[int]]:
        start, first_ids = self.find_window_start(first, commonprefix(texts)), first.ids
        windows = self.encode_windows([text[start:] for text in texts], add_special_tokens)
        # A window can start with other tokens than the whole text has there, such as a BOS token or an added space.
        matched_count = len(commonprefix([first_ids[::-1], windows[0][::-1]]))
        skipped_count = len(windows[0]) - matched_count
        prefix_ids, overlap = first_ids[: len(first_ids) - matched_count], windows[0][: skipped_count + 1]
        return [
            prefix_ids + window[skipped_count:]
            if matched_count and window[: skipped_count + 1] == overlap
            else self.encode_texts([text], add_special_tokens)[0]
            for text, window in zip(texts, windows, strict=True)
        ]

    def find_window_start(self, first: Encoding, prefix: str) -> int:
        """Return the character index in `prefix` of its last CONTEXT_WORDS words, as the text `first` splits it."""
        endings = prefix, self.normalize_text(prefix[-MAX_ADDED_TOKEN_LENGTH:])
        if any(ending.endswith(self.added_prefixes) for ending in endings):
            return 0  # an added token could span the start of the window
        offsets, word_ids, word_count = first.offsets, first.word_ids, 0
        prefix_length = len(prefix.rstrip())  # a normalizer could strip a window that had only spaces in common
        for index in reversed(range(1, len(offsets))):
            previous_end, start = offsets[index - 1][1], offsets[index][0]
            is_boundary = self.is_every_token_a_word or word_ids[index - 1] != word_ids[index]
            word_count += is_boundary and 0 < previous_end <= start < prefix_length
            if word_count == CONTEXT_WORDS:
                return int(previous_end)
        return 0

    def encode_windows(self, windows: list[str], add_special_tokens: bool) -> list[list[int]]:
        if len(self.window_ids) > MAX_CACHED_WINDOWS:
            self.window_ids.clear()
        if missing := [window for window in windows if (window, add_special_tokens) not in self.window_ids]:
            for window, token_ids in zip(missing, self.encode_texts(missing, add_special_tokens), strict=True):
                self.window_ids[window, add_special_tokens] = token_ids
        return [self.window_ids[window, add_special_tokens] for window in windows]
