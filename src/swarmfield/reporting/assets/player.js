// Plays the films that sections.py packs, one on each canvas.
(() => {
  const data = JSON.parse(document.getElementById("film-data").textContent);
  const slider = document.getElementById("frame");
  const button = document.getElementById("play");
  const FIELDS = 5, FAR = 8, UNSEEN = 16, SIZE = 900;

  const stages = [...document.querySelectorAll("canvas")].map((canvas, index) => {
    const film = data.films[index];
    const bytes = Uint8Array.from(atob(film.dots), (letter) => letter.charCodeAt(0));
    const starts = [0];
    for (const size of film.sizes) starts.push(starts.at(-1) + size);
    const width = SIZE * Math.min(1, 1 / data.shape);
    canvas.width = SIZE;
    canvas.height = Math.max(width * data.shape, 20);
    const radius = Math.min(7, Math.max(2.2, 70 / Math.sqrt(Math.max(...film.sizes))));
    return { canvas, width, radius, starts, dots: new Uint16Array(bytes.buffer) };
  });

  function draw({ canvas, width, radius, starts, dots }, frame) {
    const pen = canvas.getContext("2d");
    const place = (x, y) => [(SIZE - width) / 2 + x * width, (1 - y) * canvas.height];
    pen.clearRect(0, 0, canvas.width, canvas.height);
    Object.assign(pen, { globalAlpha: 0.2, fillStyle: data.exitColour });
    for (const corners of data.exits) {
      pen.beginPath();
      for (const point of corners) pen.lineTo(...place(...point));
      pen.fill();
    }
    Object.assign(pen, { globalAlpha: 1, strokeStyle: "#777", lineWidth: 2 });
    for (const line of data.outlines) {
      pen.beginPath();
      for (const point of line) pen.lineTo(...place(...point));
      pen.stroke();
    }
    pen.lineWidth = radius * 0.7;
    for (let dot = starts[frame]; dot < starts[frame + 1]; dot++) {
      const [x, y, tailX, tailY, style] = dots.subarray(FIELDS * dot, FIELDS * (dot + 1));
      if (style & UNSEEN) continue;
      const head = place(x / 65535, y / 65535), strength = style & FAR ? 0.25 : 1;
      pen.fillStyle = pen.strokeStyle = data.colours[style % FAR];
      pen.globalAlpha = strength / 2;
      pen.beginPath();
      pen.moveTo(...place(tailX / 65535, tailY / 65535));
      pen.lineTo(...head);
      pen.stroke();
      pen.globalAlpha = strength;
      pen.beginPath();
      pen.arc(...head, radius, 0, 2 * Math.PI);
      pen.fill();
    }
  }

  function show(frame) {
    slider.value = frame;
    document.getElementById("clock").textContent = `time ${data.times[frame]} ${data.unit}`;
    for (const stage of stages) draw(stage, frame);
  }

  let timer = null;
  function play(on) {
    clearInterval(timer);
    const next = () => show((slider.valueAsNumber + 1) % data.times.length);
    timer = on ? setInterval(next, 70) : null;
    button.textContent = on ? "Pause" : "Play";
  }

  slider.max = data.times.length - 1;
  slider.addEventListener("input", () => { play(false); show(slider.valueAsNumber); });
  button.addEventListener("click", () => play(timer === null));
  show(0);
  play(!matchMedia("(prefers-reduced-motion: reduce)").matches);
})();
