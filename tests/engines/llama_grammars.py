"""llama.cpp's own parser and matcher of GBNF, through its sampler."""

import string

import llama_cpp
import numpy as np

CHARS = string.printable[:-2] + "é中"
CLOSERS = '"]}'
CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


class LlamaGrammars:
    def __init__(self, path):
        self._llama = llama_cpp.Llama(str(path), vocab_only=True, verbose=False)
        self._sampler = None
        self._stop = self._llama.token_eos()
        self._chars = {tokens[0]: char for char in CHARS if len(tokens := self._tokens(char)) == 1}

    def _tokens(self, text):
        return self._llama.tokenize(text.encode(errors="surrogatepass"), add_bos=False)

    def load(self, gbnf):
        if self._sampler:
            llama_cpp.llama_sampler_free(self._sampler)
        self._sampler = llama_cpp.llama_sampler_init_grammar(self._llama._model.vocab, gbnf.encode(), b"root")
        return bool(self._sampler)

    def _allowed(self, tokens):
        data = np.zeros(len(tokens), CANDIDATE)
        data["id"] = tokens
        pointer = data.ctypes.data_as(llama_cpp.llama_token_data_p)
        llama_cpp.llama_sampler_apply(
            self._sampler, llama_cpp.llama_token_data_array(pointer, len(data), -1, False)
        )
        return data["id"][np.isfinite(data["logit"])].tolist()

    def matches(self, text):
        llama_cpp.llama_sampler_reset(self._sampler)
        for token in self._tokens(text):
            if not self._allowed([token]):
                return False
            llama_cpp.llama_sampler_accept(self._sampler, token)
        return bool(self._allowed([self._stop]))

    def walk(self, rng, max_chars=1500):
        """Characters drawn under the mask, ever more of them closing ones; and whether it stopped."""
        llama_cpp.llama_sampler_reset(self._sampler)
        text = ""
        while len(text) < max_chars and (allowed := self._allowed([*self._chars, self._stop])):
            if self._stop in allowed and (len(allowed) == 1 or rng.random() < 0.3):
                return text, True
            tokens = [token for token in allowed if token != self._stop]
            closers = [token for token in tokens if self._chars[token] in CLOSERS]
            token = rng.choice(closers if closers and rng.random() < 0.15 + len(text) / 400 else tokens)
            llama_cpp.llama_sampler_accept(self._sampler, token)
            text += self._chars[token]
        return text, False
