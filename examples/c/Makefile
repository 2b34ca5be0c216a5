# Embeds sentences with MiniLM from C. Building needs `pip install ".[examples]"`; running needs no Python.
#
#   make run
#   make run XTIR_FLAGS=--cpus=native   # for this CPU alone, which compiles sooner
PYTHON ?= python3
XTIR ?= xtir
CFLAGS ?= -O2 -std=c99 -Wall -Werror
download = $$($(PYTHON) -c "import huggingface_hub as hub; print(hub.hf_hub_download('Xenova/all-MiniLM-L6-v2', '$(1)'))")

.PHONY: all run clean
all: embed vocab.txt

run: all
	./embed vocab.txt "The compiler fuses the kernels of a network." \
	  "Operators of a neural net are merged when it is compiled." "We had soup for lunch."

embed: embed.c libminilm.so
	$(CC) $(CFLAGS) embed.c -o $@ -L. -lminilm -lm -Wl,-rpath,'$$ORIGIN'

libminilm.so:
	model="$(call download,onnx/model.onnx)" && $(XTIR) compile "$$model" -o $@ $(XTIR_FLAGS)

vocab.txt:
	words="$(call download,vocab.txt)" && cp "$$words" $@

clean:
	rm -f embed libminilm.so libminilm.h vocab.txt
