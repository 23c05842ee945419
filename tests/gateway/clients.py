"""Drives the gateway at $OLLAMA_HOST with the three vendors' packages. The argument names the scenario."""

import os
import sys
from unittest import TestCase

import anthropic
import ollama
import openai

URL = os.environ["OLLAMA_HOST"]
HELLO = [{"role": "user", "content": "hello"}]
native = ollama.Client(URL)
gpt = openai.OpenAI(base_url=f"{URL}/v1", api_key="unused", max_retries=0)
claude = anthropic.Anthropic(base_url=URL, api_key="unused", max_retries=0)
check = TestCase()


def use_ollama():
    check.assertEqual([m.model for m in native.list().models], ["chat:latest", "embed:latest", "other:latest"])
    check.assertEqual(len(native.ps().models), 3)
    check.assertIn("completion", native.show("chat").capabilities)
    whole = native.chat("chat", HELLO, keep_alive=0, options={"num_ctx": 64})
    check.assertEqual(whole.model, "chat")
    check.assertEqual(
        "".join(p.message.content for p in native.chat("chat", HELLO, stream=True)), whole.message.content
    )
    check.assertNotEqual(native.chat("other", HELLO).message.content, whole.message.content)
    check.assertTrue(native.generate("chat", "hello").response)
    check.assertEqual(len(native.embed("embed", ["a", "b"]).embeddings), 2)
    check.assertRaisesRegex(ollama.ResponseError, "not found.*404", native.chat, "absent", HELLO)
    return whole.message.content


def use_openai(expected):
    check.assertEqual([m.id for m in gpt.models.list()], ["chat", "embed", "other"])
    check.assertEqual(gpt.models.retrieve("chat:latest").id, "chat:latest")
    ask = {"model": "chat", "messages": HELLO, "temperature": 0}
    check.assertEqual(gpt.chat.completions.create(**ask).choices[0].message.content, expected)
    chunks = gpt.chat.completions.create(**ask, stream=True)
    check.assertEqual("".join(c.choices[0].delta.content or "" for c in chunks), expected)
    check.assertEqual(gpt.completions.create(model="chat", prompt="hello").model, "chat")
    events = list(gpt.responses.create(model="chat", input="hello", temperature=0, stream=True))
    check.assertEqual((events[-1].response.model, events[-1].response.output_text), ("chat", expected))
    check.assertEqual(gpt.embeddings.create(model="embed", input="a").model, "embed")
    check.assertRaises(openai.NotFoundError, gpt.chat.completions.create, model="absent", messages=HELLO)
    # No small model hears. That Ollama objects to the model, by name, shows that it has read the form.
    with check.assertRaisesRegex(openai.BadRequestError, '"embed.?" does not support'):
        gpt.audio.transcriptions.create(model="embed", file=("a.wav", b"RIFF\r\n--"), language="en")


def use_anthropic(expected):
    check.assertEqual([m.id for m in claude.models.list()], ["chat", "embed", "other"])
    ask = {"model": "chat", "messages": HELLO, "max_tokens": 6}
    message = claude.messages.create(**ask)
    check.assertEqual((message.model, message.content[0].text), ("chat", expected))
    with claude.messages.stream(**ask) as stream:
        check.assertEqual(stream.get_final_text(), expected)
    check.assertRaises(anthropic.NotFoundError, claude.messages.create, **{**ask, "model": "absent"})


def work():
    expected = use_ollama()
    use_openai(expected)
    use_anthropic(expected)


def die():
    for error, start in [
        (ollama.ResponseError, lambda: native.chat("chat", HELLO, stream=True)),
        (openai.APIError, lambda: gpt.chat.completions.create(model="chat", messages=HELLO, stream=True)),
        (openai.APIError, lambda: gpt.responses.create(model="chat", input="hello", stream=True)),
        (anthropic.APIError, lambda: claude.messages.create(model="chat", messages=HELLO, max_tokens=6, stream=True)),
    ]:
        check.assertRaisesRegex(error, "stopped before it finished", list, start())


{"work": work, "die": die}[sys.argv[1]]()
