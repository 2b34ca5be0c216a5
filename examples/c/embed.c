/* Sentence similarity with all-MiniLM-L6-v2, from C. The Makefile beside this file builds it.
 *
 * usage: embed vocab.txt SENTENCE ...
 *
 * It prints how similar each sentence is to the first, and the start of its embedding.
 */
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libminilm.h"

enum { WORDS = 30522, LONGEST_WORD = 100, MOST_TOKENS = 512, WIDTH = 384 };
enum { UNKNOWN = 100, FIRST = 101, LAST = 102 }; /* the tokens [UNK], [CLS] and [SEP] */

static char vocabulary[WORDS][32];

static void fail(const char *problem) {
  fprintf(stderr, "error: %s\n", problem);
  exit(1);
}

static void read_vocabulary(const char *path) {
  FILE *file = fopen(path, "r");
  if (!file) fail("cannot read the vocabulary");
  for (int id = 0; id < WORDS; id++) {
    if (fscanf(file, "%31s", vocabulary[id]) != 1) fail("the vocabulary is too short");
  }
  fclose(file);
}

/* The token for some letters of a word, or -1. */
static int token_of(const char *letters, int length, int continues) {
  char piece[LONGEST_WORD + 3];
  snprintf(piece, sizeof piece, "%s%.*s", continues ? "##" : "", length, letters);
  for (int id = 0; id < WORDS; id++) {
    if (strcmp(vocabulary[id], piece) == 0) return id;
  }
  return -1;
}

/* WordPiece: each token is the longest that fits. Gives their number. */
static int split_word(const char *word, int length, int64_t *tokens) {
  int count = 0;
  for (int start = 0; start < length; count++) {
    int end = length;
    while (end > start && (tokens[count] = token_of(word + start, end - start, start > 0)) < 0) end--;
    if (end == start) {
      tokens[0] = UNKNOWN;
      return 1;
    }
    start = end;
  }
  return count;
}

/* As BERT's tokenizer does for ASCII text. `tokens` has room for one word more than MOST_TOKENS. */
static int tokenize(const char *sentence, int64_t *tokens) {
  const unsigned char *next = (const unsigned char *)sentence;
  int count = 0;
  tokens[count++] = FIRST;
  while (*next) {
    char word[LONGEST_WORD];
    int length = 0;
    if (isspace(*next)) {
      next++;
    } else if (ispunct(*next)) {
      word[length++] = (char)*next++;
    } else {
      while (*next && !isspace(*next) && !ispunct(*next)) {
        if (length == LONGEST_WORD) fail("a word has more than 100 letters");
        word[length++] = (char)tolower(*next++);
      }
    }
    count += split_word(word, length, tokens + count);
    if (count >= MOST_TOKENS) fail("a sentence has more than 512 tokens");
  }
  tokens[count++] = LAST;
  return count;
}

static DLTensor matrix_of(int64_t *data, int64_t *shape) {
  DLTensor tensor = {data, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, shape, NULL, 0};
  return tensor;
}

/* A unit vector: the mean over the tokens. */
static void embed(const char *sentence, float *vector) {
  int64_t tokens[MOST_TOKENS + LONGEST_WORD], mask[MOST_TOKENS], types[MOST_TOKENS] = {0};
  int64_t shape[] = {1, tokenize(sentence, tokens)};
  for (int n = 0; n < MOST_TOKENS; n++) mask[n] = 1;

  /* libminilm.h lists the parameters. */
  DLTensor arguments[] = {matrix_of(tokens, shape), matrix_of(mask, shape), matrix_of(types, shape)};
  DLManagedTensorVersioned *result;
  if (xtir_minilm_run("main", arguments, 3, &result, 1) != XTIR_DONE) fail(xtir_minilm_last_error());

  const float *states = result->dl_tensor.data;
  float squares = 0;
  for (int n = 0; n < WIDTH; n++) {
    vector[n] = 0;
    for (int token = 0; token < shape[1]; token++) vector[n] += states[token * WIDTH + n];
    squares += vector[n] * vector[n];
  }
  for (int n = 0; n < WIDTH; n++) vector[n] /= sqrtf(squares);
  result->deleter(result);
}

int main(int argc, char **argv) {
  if (argc < 3) fail("usage: embed vocab.txt SENTENCE ...");
  read_vocabulary(argv[1]);
  if (xtir_minilm_open(NULL) != XTIR_DONE) fail(xtir_minilm_last_error());

  float first[WIDTH], vector[WIDTH];
  for (int n = 2; n < argc; n++) {
    embed(argv[n], vector);
    if (n == 2) memcpy(first, vector, sizeof first);
    float similarity = 0;
    for (int k = 0; k < WIDTH; k++) similarity += first[k] * vector[k];
    printf("%5.2f  [%8.5f %8.5f %8.5f ...]  %s\n", similarity, vector[0], vector[1], vector[2], argv[n]);
  }
  return xtir_minilm_close();
}
