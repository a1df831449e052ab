//! A job queue on tokio: three workers, and a poison job that is set aside after three tries.

use std::time::Duration;
use streamlog::{DeadLetter, Job, Retention, Start, Store};

async fn resize(job: Job) -> Result<(), String> {
    let image = job.entry.get_str("image").unwrap_or_default();
    tokio::time::sleep(Duration::from_millis(2)).await;
    if image.ends_with(".png") { Ok(()) } else { Err(format!("cannot read {image}")) }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let store = Store::open(&dir)?;
    let jobs = store.stream("jobs");
    let group = jobs.ensure_group("resizers", Start::Beginning)?;
    group.set_dead_letter(DeadLetter::new(3, "failed"))?;
    // A job goes as soon as it is done.
    jobs.set_retention(Retention::new().max_len(0).acked())?;

    let workers = ["a", "b", "c"].map(|name| {
        let worker = group.consumer(name).worker().claim_after(Duration::from_millis(500));
        (worker.stopper(), tokio::spawn(worker.run_async(resize)))
    });

    for n in 0..100 {
        let image = if n == 13 { "cat.exe".into() } else { format!("{n}.png") };
        jobs.submit(|jobs| jobs.append([("image", image)])).await?;
    }

    let letter =
        store.stream("failed").follow(Start::Beginning).next().await.ok_or("no letter")??;
    println!("set aside: {letter:?}");
    assert_eq!(letter.get_str("image"), Some("cat.exe"));
    assert_eq!(letter.get_str("streamlog:deliveries"), Some("3"));

    while !jobs.submit(|jobs| jobs.is_empty()).await? {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    for (stopper, task) in workers {
        stopper.stop();
        task.await??;
    }
    println!("the other 99 jobs are done, and the queue is empty");
    Ok(())
}
