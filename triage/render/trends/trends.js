/** Says what the run under the pointer, or the one that the arrow keys chose, came to. */
function connectChart(card) {
  const chart = card.querySelector(".chart");
  const runs = card.querySelector("ol").children;
  let chosen;
  const choose = (position) => {
    chosen = Math.min(Math.max(position, 0), runs.length - 1);
    card.querySelector("output").value = runs[chosen].textContent;
    card.querySelector(".cursor").style.left = `${(100 * (chosen + 0.5)) / runs.length}%`;
  };
  chart.onpointermove = chart.onpointerdown = ({ clientX }) => {
    const { left, width } = chart.getBoundingClientRect();
    choose(Math.floor(((clientX - left) / width) * runs.length));
  };
  chart.onkeydown = ({ key }) => choose(chosen + ({ ArrowLeft: -1, ArrowRight: 1 }[key] ?? 0));
  choose(runs.length - 1);
}

document.querySelectorAll(".health").forEach(connectChart);

byId("search").oninput = ({ target }) => {
  for (const row of document.querySelectorAll(".timeline")) {
    row.hidden = !holdsAll(row.firstChild.textContent.toLowerCase(), wordsOf(target.value));
  }
};
