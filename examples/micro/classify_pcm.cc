// Classifies raw mono 16-bit PCM at the model's sample rate, from standard input.
//
// For each segment it prints a line of tab-separated fields: the scene, the most probable scene,
// its probability, and each detected sound. On a board, replace fread with the microphone's driver.

#include <algorithm>
#include <cstdint>
#include <cstdio>

#include "stream_classifier.h"

namespace {

constexpr size_t kBlockSamples = 256;

edge_asc::StreamClassifier classifier;

void PrintDecision(const edge_asc::Decision& decision) {
  const auto& probabilities = decision.scene_probabilities;
  const auto best = std::max_element(probabilities.begin(), probabilities.end());
  printf("%s\t%s\t%.3f", decision.scene, edge_asc_labels[best - probabilities.begin()], *best);
  for (int sound = 0; sound < EDGE_ASC_SOUNDS; sound++) {
    if (decision.is_sound_detected[sound]) printf("\t%s", edge_asc_labels[EDGE_ASC_SCENES + sound]);
  }
  printf("\n");
  fflush(stdout);
}

}  // namespace

int main() {
  if (!classifier.Initialize()) return 1;
  fprintf(stderr, "RAM: %zu bytes. Arena: %zu of %d bytes.\n", sizeof classifier,
          classifier.GetUsedArenaBytes(), EDGE_ASC_ARENA_BYTES);

  int16_t block[kBlockSamples];
  while (const size_t sample_count = fread(block, sizeof block[0], kBlockSamples, stdin)) {
    if (!classifier.Feed(block, sample_count, PrintDecision)) return 1;
  }
  return 0;
}
