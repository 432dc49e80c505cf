#!/bin/sh
# A stand-in for an AI agent: takes a prompt that ends with a line of one dot, and says that it got it.
echo "I am $ENSEMBLE_AGENT of team $ENSEMBLE_TEAM, a scripted agent."
taken=0 lines=0
printf 'READY> '
while IFS= read -r line; do
  case $line in
    /quit) exit 0 ;;
    .)
      taken=$((taken + 1))
      printf 'GOT %d (%d lines)\nREADY> ' "$taken" "$lines"
      lines=0
      ;;
    *) lines=$((lines + 1)) ;;
  esac
done
