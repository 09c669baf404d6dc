from fluidmodel.commands.cli import main

main("train_recognizer")
