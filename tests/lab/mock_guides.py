"""What the mock models do for the prompts in the README and the guides, which are plain words with no directive.

Each cue has words that a prompt must hold, and the directives that are then added to it. The first that fits counts.
The commands edit examples/wordcount.
"""
import json

ADD_LINES = r"""sed -i 's/print(count(sys.stdin.read()))/text = sys.stdin.read()\n    print(text.count("\\n") if "--lines" in sys.argv else count(text))/' wordcount.py"""
ADD_USAGE = r"printf '\nWith `--lines` it counts lines.\n' >>README.md"


def tool(name: str, **arguments: str) -> str:
    return f"TOOL: {name} {json.dumps(arguments)}"


def done(result: str) -> str:
    return f"{tool('done', text=result)}\nSAY: {result}"


def work(command: str, result: str) -> str:
    return f"RUN: {command} && make test\nTHEN: {done(result)}"


def send(to: str, text: str) -> str:
    return f"{tool('send', to=to, text=text)}\nSAY: I have sent {to} its part."


CUES = [
    # The README.
    (("Review the uncommitted changes", "Add a --lines option"), done("It counts lines, and the tests pass.")),
    (("Carry out the plan", "Add a --lines option"), work(ADD_LINES, "Add a --lines option")),
    (("plan this task", "Add a --lines option"), done("In wordcount.py, count newlines if --lines is given.")),
    # A first team.
    (("You lead team", "Add a --lines option"), send("worker-1", "Add --lines to wordcount.py.")),
    (("Add --lines to wordcount.py.",), "ESCALATE: make install"),
    (("Do not install it",), work(ADD_LINES, "Add a --lines option")),
    (("worker-1 is done", "Add a --lines option"), send("worker-2", "Describe --lines in README.md.")),
    (("Describe --lines in README.md.",), work(ADD_USAGE, "Describe --lines in the README")),
    (("worker-2 is done", "Describe --lines"), done("wordcount has --lines, and the README describes it.")),
    (("What is left to do?",), "SAY: Nothing: both parts are done, and wait for your merge."),
    # The README's picture, which goes on like a first team.
    (("You lead team", "Add --lines, with docs"), send("worker-1", "Make wordcount.py count lines with --lines.")),
    (("Make wordcount.py count lines",), work(ADD_LINES, "Add a --lines option")),
    # A backlog overnight. A reviewer's prompt has the task too, so it comes first.
    (("diff --git", "--lines"), done("It does what the task asks.")),
    (("# Add a --lines option",), work(ADD_LINES, "It counts newlines.")),
    (("# Describe --lines",), work(ADD_USAGE, "The README has it.")),
]


def with_cue(prompt: str) -> str:
    for words, directives in CUES:
        if all(word in prompt for word in words):
            return f"{prompt}\n{directives}"
    return prompt
