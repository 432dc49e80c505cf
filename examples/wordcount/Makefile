test:
	python3 -B -m unittest --quiet

install:
	install wordcount.py ~/.local/bin/wordcount
